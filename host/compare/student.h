/*
 * Student's t test, for counts that repeat. They mostly differ so little from one layout to the
 * next that two runs a side settle what a rank test needs six for. But now and then the guest's
 * scheduler takes another course, so from five runs on the test leaves out a fifth at each end
 * (Yuen, 1974).
 */
#pragma once

struct student_test {
	double shift; /* of the means */
	double error; /* its standard error */
	unsigned freedom;
};

struct student_test student_test_of(const double *base, unsigned base_count, const double *new,
				    unsigned new_count);

/* For runs that go in pairs, so that what a pair has in common is no part of the error. */
struct student_test student_test_of_pairs(const double *base, const double *new, unsigned count);

/*
 * The true shift lies further than this to one side with a chance of @alpha. Infinite unless each
 * side has two runs.
 */
double student_test_margin(const struct student_test *test, double alpha);
