/* The loops of reductions, written so that the compiler vectorises them. */
#ifndef RML_ARITHMETIC_H
#define RML_ARITHMETIC_H

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#pragma GCC push_options
#pragma GCC optimize("O3", "no-trapping-math", "fp-contract=off")
#endif

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define KERNEL __attribute__((target_clones("avx2", "default"))) static void
#else
#define KERNEL static void
#endif
#define INLINE __attribute__((always_inline)) static inline

enum { SUM, PROD, MIN, MAX, MEAN, AND, OR, XOR }; /* as OPS in calls.py */

/* `out` may be `left` or `right`, and none of them needs to be aligned. */
#define PARAMETERS int op, void *out, const void *left, const void *right, size_t size
#define ARRAYS(type)                                                                               \
    typedef type __attribute__((aligned(1), may_alias)) item;                                      \
    item *results = out;                                                                           \
    const item *lefts = left, *rights = right;                                                     \
    size_t count = size / sizeof(item)
#define EACH(wide, widen, result)                                                                  \
    INDEPENDENT for (size_t i = 0; i < count; i++) {                                               \
        wide a = widen(lefts[i]), b = widen(rights[i]);                                            \
        results[i] = (result);                                                                     \
    }                                                                                              \
    break

/* Sums and products wrap, which only unsigned ones may. */
#define INTEGERS(name, type, word)                                                                 \
    KERNEL name(PARAMETERS) {                                                                      \
        ARRAYS(type);                                                                              \
        switch (op) {                                                                              \
        case SUM: EACH(word, , a + b);                                                             \
        case PROD: EACH(word, , a * b);                                                            \
        case MIN: EACH(type, , a < b ? a : b);                                                     \
        case MAX: EACH(type, , a > b ? a : b);                                                     \
        case AND: EACH(type, , a & b);                                                             \
        case OR: EACH(type, , a | b);                                                              \
        case XOR: EACH(type, , a ^ b);                                                             \
        }                                                                                          \
    }

/* Which NaN comes of two depends on the instructions, and members must get the same bits. */
#define PLAIN(value) ((value) != (value) ? NAN : (value))

#define REALS(name, type, wide, widen, narrow)                                                     \
    KERNEL name(PARAMETERS) {                                                                      \
        ARRAYS(type);                                                                              \
        switch (op) {                                                                              \
        case MEAN:                                                                                 \
        case SUM: EACH(wide, widen, narrow(PLAIN(a + b)));                                         \
        case PROD: EACH(wide, widen, narrow(PLAIN(a * b)));                                        \
        case MIN: EACH(wide, widen, narrow((a < b) | (a != a) ? a : b));                           \
        case MAX: EACH(wide, widen, narrow((a > b) | (a != a) ? a : b));                           \
        }                                                                                          \
    }

/* They are ordered as in NumPy: by the real part, and then by the other. */
#define COMPLEXES(name, type, reals)                                                               \
    KERNEL name(PARAMETERS) {                                                                      \
        ARRAYS(type);                                                                              \
        if (op == SUM || op == MEAN) {                                                             \
            reals(op, out, left, right, size);                                                     \
            return;                                                                                \
        }                                                                                          \
        INDEPENDENT for (size_t i = 0; i < count; i += 2) {                                        \
            type a = lefts[i], ai = lefts[i + 1], b = rights[i], bi = rights[i + 1];               \
            int less = a < b || (a == b && ai < bi), unordered = b != b || bi != bi;               \
            int first = a != a || ai != ai || (!unordered && less == (op == MIN));                 \
            results[i] = op == PROD ? PLAIN(a * b - ai * bi) : first ? a : b;                      \
            results[i + 1] = op == PROD ? PLAIN(a * bi + ai * b) : first ? ai : bi;                \
        }                                                                                          \
    }

/* x86's long double fills only 10 of its bytes. The rest would keep whatever lay there. */
#define FILLED (LDBL_MANT_DIG == 64 ? 10 : sizeof(long double))
#define PADDED(name, values)                                                                       \
    static void name(PARAMETERS) {                                                                 \
        values(op, out, left, right, size);                                                        \
        for (size_t end = sizeof(long double); end <= size; end += sizeof(long double))            \
            memset((char *)out + end - sizeof(long double) + FILLED, 0,                            \
                   sizeof(long double) - FILLED);                                                  \
    }

#define DIVISION(name, type)                                                                       \
    KERNEL name(void *data, size_t size, long by) {                                                \
        typedef type __attribute__((aligned(1), may_alias)) item;                                  \
        for (size_t i = 0; i < size / sizeof(item); i++)                                           \
            ((item *)data)[i] /= (type)by;                                                         \
    }

typedef union {
    float value;
    uint32_t bits;
} Single;

INLINE float from_bfloat(uint16_t bits) { return (Single){.bits = (uint32_t)bits << 16}.value; }

/* Both round to the nearest, and a tie to even. */
INLINE uint16_t to_bfloat(float value) {
    uint32_t bits = (Single){value}.bits;
    return value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE float from_half(uint16_t bits) {
    int32_t size = bits & 0x7FFF;
    uint32_t tiny = (Single){(float)size * 0x1p-24f}.bits;
    uint32_t usual = (size << 13) + ((size >= 0x7C00 ? 224 : 112) << 23);
    return (Single){.bits = (size < 0x400 ? tiny : usual) | (uint32_t)(bits & 0x8000) << 16}.value;
}

INLINE uint16_t to_half(float value) {
    uint32_t bits = (Single){value}.bits, size = bits & 0x7FFFFFFF;
    uint32_t tiny = (Single){(Single){.bits = size}.value + 0.5f}.bits - 0x3F000000;
    uint32_t usual = (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    uint32_t huge = size > 0x7F800000 ? 0x7E00 : 0x7C00;
    return (size < 0x38800000 ? tiny : size < 0x477FF000 ? usual : huge) | (bits >> 16 & 0x8000);
}

KERNEL bools(PARAMETERS) {
    ARRAYS(uint8_t);
    switch (op) {
    case XOR: EACH(uint8_t, !!, a ^ b);
    case SUM:
    case MAX:
    case OR: EACH(uint8_t, !!, a | b);
    default: EACH(uint8_t, !!, a & b);
    }
}

INTEGERS(int8s, int8_t, uint32_t)
INTEGERS(uint8s, uint8_t, uint32_t)
INTEGERS(int16s, int16_t, uint32_t)
INTEGERS(uint16s, uint16_t, uint32_t)
INTEGERS(int32s, int32_t, uint32_t)
INTEGERS(uint32s, uint32_t, uint32_t)
INTEGERS(int64s, int64_t, uint64_t)
INTEGERS(uint64s, uint64_t, uint64_t)
REALS(halves, uint16_t, float, from_half, to_half)
REALS(bfloats, uint16_t, float, from_bfloat, to_bfloat)
REALS(floats, float, float, , )
REALS(doubles, double, double, , )
REALS(long_values, long double, long double, , )
COMPLEXES(float_pairs, float, floats)
COMPLEXES(double_pairs, double, doubles)
COMPLEXES(long_value_pairs, long double, long_values)
PADDED(long_doubles, long_values)
PADDED(long_pairs, long_value_pairs)
DIVISION(divide_floats, float)
DIVISION(divide_doubles, double)
DIVISION(divide_long_doubles, long double)

/* As ELEMENTS in calls.py. A mean is taken only of those that can be divided. */
typedef struct {
    void (*combine)(PARAMETERS);
    void (*divide)(void *data, size_t size, long by);
} Kernels;

static const Kernels kernels[] = {
    {bools, NULL},
    {int8s, NULL},
    {uint8s, NULL},
    {int16s, NULL},
    {uint16s, NULL},
    {int32s, NULL},
    {uint32s, NULL},
    {int64s, NULL},
    {uint64s, NULL},
    {halves, NULL},
    {bfloats, NULL},
    {floats, divide_floats},
    {doubles, divide_doubles},
    {long_doubles, divide_long_doubles},
    {float_pairs, divide_floats},
    {double_pairs, divide_doubles},
    {long_pairs, divide_long_doubles},
};

#ifndef __clang__
#pragma GCC pop_options
#endif
#endif
