// The little that a C library would give.
#define _GNU_SOURCE
#include "init.h"

#if defined(__x86_64__)
__asm__(".globl _start\n_start: mov %rsp, %rdi\nand $-16, %rsp\ncall start");

long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d;
  register long r8 __asm__("r8") = e;
  register long r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}
#elif defined(__aarch64__)
__asm__(".globl _start\n_start: mov x0, sp\nbl start");

long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = a;
  register long x1 __asm__("x1") = b;
  register long x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d;
  register long x4 __asm__("x4") = e;
  register long x5 __asm__("x5") = f;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
}
#else
#error "rocstack runs on x86-64 and AArch64"
#endif

// The compiler may call these two by itself.
void* memset(void* to, int byte, size_t size) {
  for (size_t i = 0; i < size; i++) ((volatile char*)to)[i] = (char)byte;
  return to;
}

void* memcpy(void* to, const void* from, size_t size) {
  for (size_t i = 0; i < size; i++) ((volatile char*)to)[i] = ((const char*)from)[i];
  return to;
}

char* put(char* end, const char* text) {
  while (*text) *end++ = *text++;
  *end = 0;
  return end;
}

char* put_number(char* end, unsigned long number) {
  char digits[24] = {0};
  char* first = &digits[23];
  do {
    *--first = (char)('0' + number % 10);
    number /= 10;
  } while (number);
  return put(end, first);
}

const char* after(const char* text, const char* start) {
  while (*start) {
    if (*text++ != *start++) return NULL;
  }
  return text;
}

size_t length(const char* text) {
  size_t size = 0;
  while (text[size]) size++;
  return size;
}

_Noreturn void refuse(const char* what, const char* subject) {
  const long file = SYS(openat, AT_FDCWD, SHARED "/refusal", O_WRONLY | O_TRUNC);
  SYS(write, file, what, length(what));
  SYS(write, file, subject, length(subject));
  for (;;) SYS(exit_group, 125);
}
