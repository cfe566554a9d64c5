#include "vmm/pc.h"

#include <time.h>

#define RTC_PORT 0x70
#define INDEX_MASK 0x7f

#define STATUS_A_32_KHZ 0x26
#define STATUS_B_24_HOURS 0x02
#define STATUS_D_BATTERY_GOOD 0x80

static uint8_t bcd(int value)
{
	return (uint8_t)(value / 10 << 4 | value % 10);
}

static uint8_t read_register(uint8_t index)
{
	time_t now = time(NULL);
	struct tm utc;

	gmtime_r(&now, &utc);
	const uint8_t registers[] = {
		[0x0] = bcd(utc.tm_sec),	[0x2] = bcd(utc.tm_min),
		[0x4] = bcd(utc.tm_hour),	[0x6] = bcd(utc.tm_wday + 1),
		[0x7] = bcd(utc.tm_mday),	[0x8] = bcd(utc.tm_mon + 1),
		[0x9] = bcd(utc.tm_year % 100), [0xa] = STATUS_A_32_KHZ,
		[0xb] = STATUS_B_24_HOURS,	[0xd] = STATUS_D_BATTERY_GOOD,
	};

	return index < sizeof(registers) ? registers[index] : 0;
}

static void serve(void *device, const struct io *io)
{
	_Atomic uint8_t *index = device;

	if (io->offset == 0 && io->write)
		*index = io_value(io) & INDEX_MASK;
	else if (io->offset == 1 && !io->write)
		io_return(io, read_register(*index));
}

void rtc_attach(struct vm *vm)
{
	void *index = g_new0(_Atomic uint8_t, 1);

	vm_own_device(vm, index, g_free);
	vm_add_range(vm, IO_PORTS, RTC_PORT, 2, serve, index);
}
