/* Start-up on qemu's mps2-an500: the vector table, which the linker puts at address 0. */
#include <stdint.h>
#include <stdlib.h>

void _start(void); /* newlib's */

static void reset(void) {
    *(volatile uint32_t*)0xE000ED88 |= 0xFu << 20; /* CPACR: turns the FPU on */
    __asm__ volatile("dsb\n\tisb");
    _start();
}

static void fault(void) { _Exit(99); }

/* The first stack pointer, then the handlers of reset, NMI and hard faults. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20400000, reset, fault, fault};
