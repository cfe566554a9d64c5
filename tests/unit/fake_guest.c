#include "tests/unit/fake_guest.h"

#define PRESENT 1
#define LARGE 0x80

static uint64_t allocate(struct fake_guest *fake)
{
	fake->next_gpa += GUEST_PAGE_SIZE;
	return fake->next_gpa;
}

struct fake_guest *fake_guest_new(unsigned levels)
{
	static char banner[] = "Linux version 0.0.0 (fake)";
	struct fake_guest *fake = g_new0(struct fake_guest, 1);
	struct symtab *symtab = symtab_new();

	ram_create(&fake->ram, 4 * MIB, false, NULL);
	fake->reader = ram_reader(&fake->ram);
	fake->next_gpa = GUEST_PAGE_SIZE;
	fake->regs = (struct regs){
		.cr3 = allocate(fake),
		.cr4 = levels == 5 ? X86_CR4_LA57 : 0,
		.efer = X86_EFER_LMA,
		.flags = X86_FLAGS_IF,
	};
	allocate(fake); /* left for a user table */
	symtab_add_text(symtab, FAKE_TEXT, fake_function(16));
	for (unsigned i = 0; i < 16; i++) {
		g_autofree char *name = g_strdup_printf("f%u", i);

		symtab_add(symtab, fake_function(i), 0, 'T', name);
	}
	symtab_finish(symtab);
	fake->kernel = (struct kernel){
		.start = FAKE_TEXT,
		.end = FAKE_DATA + GUEST_PAGE_SIZE,
		.data_address = FAKE_DATA,
		.banner = banner,
		.banner_address = FAKE_DATA,
		.symtab = symtab,
	};
	memset(&fake->layout, 0xff, sizeof(fake->layout));
	fake_write_u64(fake, FAKE_TEXT, 0);
	fake_write(fake, FAKE_DATA, banner, sizeof(banner));
	return fake;
}

void fake_guest_free(struct fake_guest *fake)
{
	symtab_free(fake->kernel.symtab);
	orc_table_free(fake->kernel.orc);
	ram_destroy(&fake->ram);
	g_free(fake);
}

void fake_map(struct fake_guest *fake, uint64_t gva, uint64_t gpa, unsigned level)
{
	uint64_t table = fake->regs.cr3;

	for (unsigned at = fake->regs.cr4 & X86_CR4_LA57 ? 5 : 4; at >= level; at--) {
		uint64_t *entry = ram_at(&fake->ram, table + (gva >> (3 + 9 * at) & 511) * 8, 8);

		if (at == level)
			*entry = gpa | PRESENT | (level > 1 ? LARGE : 0);
		else if (!*entry)
			*entry = allocate(fake) | PRESENT;
		table = align_down(*entry, GUEST_PAGE_SIZE);
	}
}

struct guest_memory fake_enter(struct fake_guest *fake)
{
	struct guest_memory memory = { .kernel = &fake->kernel, .layout = &fake->layout };

	paging_enter(&memory.paging, &fake->reader, &fake->regs);
	return memory;
}

void fake_write(struct fake_guest *fake, uint64_t gva, const void *data, size_t size)
{
	struct guest_memory memory = fake_enter(fake);

	for (size_t i = 0; i < size; i++) {
		uint64_t gpa;

		while (!paging_translate(&memory.paging, gva + i, &gpa))
			fake_map(fake, gva + i, allocate(fake), 1);
		fake->ram.host[gpa] = ((const uint8_t *)data)[i];
	}
}

void fake_write_u64(struct fake_guest *fake, uint64_t gva, uint64_t value)
{
	fake_write(fake, gva, &value, sizeof(value));
}

struct sampler *fake_sampler(struct fake_guest *fake, struct sampler_config config)
{
	struct sampler *sampler;

	config.kernel = &fake->kernel;
	config.vcpus = 1;
	config.clock = &fake->clock;
	sampler = sampler_new(&config);
	sampler_set_ram(sampler, fake->reader);
	return sampler;
}

void fake_capture(struct fake_guest *fake, struct sampler *sampler, struct sample *sample)
{
	const struct vcpu_stop stop = { .regs = fake->regs };

	sample_init(sample, SAMPLE_KERNEL);
	sample_capture(sample, sampler_enter(sampler, &stop),
		       &(struct capture){ .extent = CAPTURE_STACK });
}

bool fake_next_sample(struct sampler *sampler, struct sample *sample)
{
	g_autofree struct packed_sample *record = g_malloc(RING_MAX_RECORD);

	do
		if (!ring_pop(sampler_ring(sampler_vcpu(sampler, 0)), record))
			return false;
	while (record->kind != RECORD_SAMPLE);
	sample_unpack(sample, record);
	return true;
}
