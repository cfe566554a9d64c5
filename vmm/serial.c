#include "vmm/pc.h"

#include <linux/serial_reg.h>
#include <sys/socket.h>

#define IIR_FIFOS_ENABLED 0xc0

struct serial {
	struct vm *vm;
	int fd;
	unsigned irq;

	GMutex lock;	    /* guards all below */
	uint8_t written[8]; /* to each register, last */
	uint8_t divisor[2];
	bool sent; /* the "transmitter empty" interrupt is pending */
	bool irq_level;
	uint8_t input[4096];
	size_t input_start, input_end;
	uint8_t output[1024];
	size_t output_size;
};

static bool has_input(const struct serial *serial)
{
	return serial->input_start < serial->input_end;
}

static uint8_t pending_interrupt(const struct serial *serial)
{
	if ((serial->written[UART_IER] & UART_IER_RDI) && has_input(serial))
		return UART_IIR_RDI;
	if ((serial->written[UART_IER] & UART_IER_THRI) && serial->sent)
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

static void update_irq(struct serial *serial)
{
	bool level = pending_interrupt(serial) != UART_IIR_NO_INT;

	if (level != serial->irq_level)
		vm_set_irq(serial->vm, serial->irq, level);
	serial->irq_level = level;
}

static void refill(struct serial *serial)
{
	ssize_t size;

	if (has_input(serial))
		return;
	size = recv(serial->fd, serial->input, sizeof(serial->input), MSG_DONTWAIT);
	serial->input_start = 0;
	serial->input_end = (size_t)MAX(size, 0);
}

static void flush(struct serial *serial)
{
	vm_send(serial->vm, serial->fd, serial->output, serial->output_size);
	serial->output_size = 0;
}

static void transmit(struct serial *serial, uint8_t byte)
{
	serial->sent = true;
	if (serial->written[UART_MCR] & UART_MCR_LOOP)
		return;
	serial->output[serial->output_size++] = byte;
	if (byte == '\n' || serial->output_size == sizeof(serial->output))
		flush(serial);
}

static void write_register(struct serial *serial, uint64_t offset, uint8_t value)
{
	if (offset == UART_TX)
		transmit(serial, value);
	if (offset == UART_IER) {
		/* Linux writes this at the end of each burst, on the console and on a tty. */
		flush(serial);
		serial->sent |= value & ~serial->written[UART_IER] & UART_IER_THRI;
		value &= 0x0f;
	}
	serial->written[offset] = value;
}

static uint8_t receive(struct serial *serial)
{
	uint8_t byte;

	if (!has_input(serial))
		return 0;
	byte = serial->input[serial->input_start++];
	refill(serial);
	return byte;
}

static uint8_t identify_interrupt(struct serial *serial)
{
	uint8_t cause = pending_interrupt(serial);

	if (cause == UART_IIR_THRI)
		serial->sent = false;
	return cause | (serial->written[UART_FCR] & UART_FCR_ENABLE_FIFO ? IIR_FIFOS_ENABLED : 0);
}

/* In loopback the four outputs of the modem come back as its four inputs. */
static uint8_t modem_status(uint8_t mcr)
{
	if (!(mcr & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	return (uint8_t)((mcr & (UART_MCR_OUT1 | UART_MCR_OUT2)) << 4 | (mcr & UART_MCR_RTS) << 3 |
			 (mcr & UART_MCR_DTR) << 5);
}

static uint8_t read_register(struct serial *serial, uint64_t offset)
{
	switch (offset) {
	case UART_RX:
		return receive(serial);
	case UART_IIR:
		return identify_interrupt(serial);
	case UART_LSR:
		return UART_LSR_TEMT | UART_LSR_THRE | (has_input(serial) ? UART_LSR_DR : 0);
	case UART_MSR:
		return modem_status(serial->written[UART_MCR]);
	default:
		return serial->written[offset];
	}
}

static void serve(void *device, const struct io *io)
{
	struct serial *serial = device;
	LOCKED(&serial->lock);
	bool is_divisor =
		(serial->written[UART_LCR] & UART_LCR_DLAB) && io->offset < sizeof(serial->divisor);

	if (is_divisor && io->write)
		serial->divisor[io->offset] = io->data[0];
	else if (is_divisor)
		io_return(io, serial->divisor[io->offset]);
	else if (io->write)
		write_register(serial, io->offset, io->data[0]);
	else
		io_return(io, read_register(serial, io->offset));
	update_irq(serial);
}

static void on_input(void *device)
{
	struct serial *serial = device;
	LOCKED(&serial->lock);

	refill(serial);
	update_irq(serial);
}

void serial_attach(struct vm *vm, unsigned index, int fd)
{
	struct serial *serial = g_new0(struct serial, 1);

	serial->vm = vm;
	serial->fd = fd;
	serial->irq = index ? 3 : 4;
	vm_own_device(vm, serial, g_free);
	vm_add_range(vm, IO_PORTS, index ? 0x2f8 : 0x3f8, 8, serve, serial);
	vm_watch(vm, fd, on_input, serial);
}
