/*
 * Run once inside the nested rig: sets the PIT, which Linux has no use for there, to tick at 50 Hz.
 *
 * While a nested guest runs, QEMU 7.2 now and then leaves an interrupt pending until the next one
 * arrives. If that is the one-shot timer's there is no next one, and the machine would freeze.
 */
#include <err.h>
#include <sys/io.h>

#define PIT_COUNTER 0x40
#define PIT_MODE 0x43
#define MODE_PERIODIC 0x34
#define DIVISOR (1193182 / 50)

int main(void)
{
	if (ioperm(PIT_COUNTER, 4, 1) < 0)
		err(1, "ioperm");
	outb(MODE_PERIODIC, PIT_MODE);
	outb(DIVISOR & 0xff, PIT_COUNTER);
	outb(DIVISOR >> 8, PIT_COUNTER);
	return 0;
}
