# SPDX-License-Identifier: GPL-2.0-only
"""The least ACPI that tells a kernel of its CPUs: a hardware-reduced machine with no devices."""
import struct

OEM = b"PMUSIM"
SLOT = 0x200  # the room for each table

FADT_NO_VGA_OR_RTC = 1 << 2 | 1 << 5
FADT_HW_REDUCED = 1 << 20
LAPIC_ADDRESS = 0xfee00000
IOAPIC_ADDRESS = 0xfec00000


def with_checksum(data: bytes, offset: int) -> bytes:
    return data[:offset] + bytes([-sum(data) & 0xff]) + data[offset + 1:]


def table(signature: bytes, revision: int, body: bytes) -> bytes:
    header = struct.Struct("<4sIBx6s8s12x")
    return with_checksum(header.pack(signature, header.size + len(body), revision, OEM, OEM)
                         + body, 9)


def tables(address: int, cpus: int) -> bytes:
    """The tables as they lie at an address.  The root pointer is first."""
    rsdt, fadt, dsdt, madt = (address + SLOT * slot for slot in range(1, 5))
    lapics = b"".join(struct.pack("<4BI", 0, 8, cpu, cpu, 1) for cpu in range(cpus))
    ioapic = struct.pack("<3BxII", 1, 12, cpus, IOAPIC_ADDRESS, 0)
    return b"".join(data.ljust(SLOT, b"\0") for data in (
        with_checksum(struct.pack("<8sx6sxI", b"RSD PTR ", OEM, rsdt), 8),
        table(b"RSDT", 1, struct.pack("<II", fadt, madt)),
        table(b"FACP", 6, struct.pack("<4xI65xHxI160x", dsdt, FADT_NO_VGA_OR_RTC,
                                      FADT_HW_REDUCED)),
        table(b"DSDT", 2, b""),
        table(b"APIC", 3, struct.pack("<II", LAPIC_ADDRESS, 0) + lapics + ioapic)))
