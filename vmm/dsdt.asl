/* The fixed part of the machine. The numbers must agree with power.c and pci.h. */
DefinitionBlock ("", "DSDT", 2, "TPROF ", "TPROFVM ", 1)
{
    Name (_S5, Package () { 5, 0, 0, 0 })

    Device (\_SB.PCI0)
    {
        Name (_HID, EisaId ("PNP0A03"))
        Name (_UID, 0)
        Name (_CRS, ResourceTemplate ()
        {
            WordBusNumber (ResourceProducer, MinFixed, MaxFixed, PosDecode, 0, 0, 0, 0, 1)
            IO (Decode16, 0xCF8, 0xCF8, 1, 8)
            DWordMemory (ResourceProducer, PosDecode, MinFixed, MaxFixed, NonCacheable,
                         ReadWrite, 0, 0xC0000000, 0xC0FFFFFF, 0, 0x01000000)
        })

        /* Slot N has I/O APIC pin 16 + N % 8. */
        Name (_PRT, Package ()
        {
            Package () { 0x0001FFFF, 0, 0, 17 }, Package () { 0x0002FFFF, 0, 0, 18 },
            Package () { 0x0003FFFF, 0, 0, 19 }, Package () { 0x0004FFFF, 0, 0, 20 },
            Package () { 0x0005FFFF, 0, 0, 21 }, Package () { 0x0006FFFF, 0, 0, 22 },
            Package () { 0x0007FFFF, 0, 0, 23 }, Package () { 0x0008FFFF, 0, 0, 16 },
            Package () { 0x0009FFFF, 0, 0, 17 }, Package () { 0x000AFFFF, 0, 0, 18 },
            Package () { 0x000BFFFF, 0, 0, 19 }, Package () { 0x000CFFFF, 0, 0, 20 },
            Package () { 0x000DFFFF, 0, 0, 21 }, Package () { 0x000EFFFF, 0, 0, 22 },
            Package () { 0x000FFFFF, 0, 0, 23 }, Package () { 0x0010FFFF, 0, 0, 16 },
        })
    }
}
