/* Offsets and flags are those of the ACPI specification, chapter 5.2. */
#include "vmm/pc.h"

#include "vmm/dsdt.hex" /* dsdt_aml_code[], compiled from dsdt.asl */

#define TABLES_GPA 0xe0000
#define TABLES_SIZE 0x20000
#define HEADER_SIZE 36
#define RSDP_SIZE 36
#define FACS_SIZE 64
#define FADT_SIZE 244

#define LOCAL_APIC_GPA 0xfee00000
#define IO_APIC_GPA 0xfec00000
#define SCI_IRQ 9

#define FADT_WBINVD (1U << 0)
#define FADT_NO_FIXED_BUTTONS (3U << 4)
#define FADT_RESET_REGISTER (1U << 10)
#define BOOT_LEGACY_DEVICES (1U << 0)
#define BOOT_NO_VGA (1U << 2)
#define ADDRESS_SPACE_PORTS 1
#define MADT_HAS_PIC 1

struct area {
	uint8_t *host;
	size_t used;
};

static uint8_t *allocate(struct area *area, size_t size)
{
	uint8_t *table = area->host + area->used;

	area->used += align_up(size, 64);
	return table;
}

static uint64_t gpa_of(const struct area *area, const uint8_t *table)
{
	return TABLES_GPA + (uint64_t)(table - area->host);
}

static void put(uint8_t *table, size_t offset, size_t width, uint64_t value)
{
	memcpy(table + offset, &value, width);
}

static void put_text(uint8_t *table, size_t offset, const char *text)
{
	for (size_t i = 0; text[i]; i++)
		table[offset + i] = (uint8_t)text[i];
}

static uint8_t checksum(const uint8_t *table, size_t size)
{
	unsigned sum = 0;

	for (size_t i = 0; i < size; i++)
		sum += table[i];
	return (uint8_t)-sum;
}

static uint64_t seal(const struct area *area, uint8_t *table, const char *signature, size_t size,
		     uint8_t revision)
{
	put_text(table, 0, signature);
	put(table, 4, 4, size);
	table[8] = revision;
	put_text(table, 10, "TPROF TPROFVM ");
	put_text(table, 28, "TPVM");
	table[9] = checksum(table, size);
	return gpa_of(area, table);
}

static uint64_t write_fadt(struct area *area)
{
	uint8_t *dsdt = allocate(area, sizeof(dsdt_aml_code));
	uint8_t *facs = allocate(area, FACS_SIZE), *fadt = allocate(area, FADT_SIZE);

	memcpy(dsdt, dsdt_aml_code, sizeof(dsdt_aml_code));
	put_text(facs, 0, "FACS");
	put(facs, 4, 4, FACS_SIZE);

	put(fadt, 36, 4, gpa_of(area, facs));
	put(fadt, 40, 4, gpa_of(area, dsdt));
	put(fadt, 46, 2, SCI_IRQ);
	put(fadt, 56, 4, POWER_EVENT_PORT);
	put(fadt, 64, 4, POWER_CONTROL_PORT);
	put(fadt, 88, 1, POWER_CONTROL_PORT - POWER_EVENT_PORT);
	put(fadt, 89, 1, 2);
	put(fadt, 96, 4, UINT32_MAX); /* no C2 or C3 */
	put(fadt, 109, 2, BOOT_LEGACY_DEVICES | BOOT_NO_VGA);
	put(fadt, 112, 4, FADT_WBINVD | FADT_NO_FIXED_BUTTONS | FADT_RESET_REGISTER);
	put(fadt, 116, 2, ADDRESS_SPACE_PORTS | 8 << 8);
	put(fadt, 120, 8, POWER_RESET_PORT);
	put(fadt, 128, 1, POWER_RESET_VALUE);
	return seal(area, fadt, "FACP", FADT_SIZE, 3);
}

/* KVM wires each ISA interrupt to the I/O APIC pin of the same number, so none is overridden. */
static uint64_t write_madt(struct area *area, unsigned cpus)
{
	size_t size = HEADER_SIZE + 8 + 8 * (size_t)cpus + 12 + 6;
	uint8_t *madt = allocate(area, size), *entry = madt + HEADER_SIZE + 8;

	put(madt, HEADER_SIZE, 4, LOCAL_APIC_GPA);
	put(madt, HEADER_SIZE + 4, 4, MADT_HAS_PIC);
	for (unsigned cpu = 0; cpu < cpus; cpu++, entry += 8)
		memcpy(entry, (uint8_t[]){ 0, 8, (uint8_t)cpu, (uint8_t)cpu, 1, 0, 0, 0 }, 8);
	memcpy(entry, (uint8_t[]){ 1, 12, 0, 0 }, 4);
	put(entry, 4, 4, IO_APIC_GPA);
	/* LINT1 of every CPU is the NMI. */
	memcpy(entry + 12, (uint8_t[]){ 4, 6, 0xff, 0, 0, 1 }, 6);
	return seal(area, madt, "APIC", size, 3);
}

void acpi_write_tables(struct vm *vm)
{
	struct area area = { .host = ram_at(&vm->ram, TABLES_GPA, TABLES_SIZE) };
	uint8_t *rsdp = allocate(&area, RSDP_SIZE), *xsdt = allocate(&area, HEADER_SIZE + 16);

	put(xsdt, HEADER_SIZE, 8, write_fadt(&area));
	put(xsdt, HEADER_SIZE + 8, 8, write_madt(&area, vm->vcpus->len));
	put_text(rsdp, 0, "RSD PTR ");
	put_text(rsdp, 9, "TPROF ");
	rsdp[15] = 2;
	put(rsdp, 20, 4, RSDP_SIZE);
	put(rsdp, 24, 8, seal(&area, xsdt, "XSDT", HEADER_SIZE + 16, 1));
	rsdp[8] = checksum(rsdp, 20);
	rsdp[32] = checksum(rsdp, RSDP_SIZE);
}
