/* Prints how much stack each call of detector_run takes on a 32-bit Arm. Link with -Wl,--wrap=detector_run. */
#include <stdio.h>

#include "detector.h"

#define WORDS 4096
#define PAINT 0x5ca1ab1eu

__typeof__(detector_run) __real_detector_run, __wrap_detector_run;

int __wrap_detector_run(const void* const tensors[], int width, int height, void* work, size_t work_bytes, detector_detection* found,
                        int capacity) {
    volatile uint32_t* top;
    int words, count;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (words = 1; words <= WORDS; words++) top[-words] = PAINT;
    count = __real_detector_run(tensors, width, height, work, work_bytes, found, capacity);
    for (words = WORDS; top[-words] == PAINT;) words--;
    printf("%d\n", 4 * words);
    return count;
}
