/* Single values, converted through float32 just as the Python runtime does it. Every rounding is to
 * the nearest, ties to even, which must be the processor's mode. */
#include "npu_internal.h"

#ifdef __FAST_MATH__
#error "-ffast-math changes how values are rounded; build this file without it"
#endif

#define SINGLE_INFINITY 0x7F800000u
#define SINGLE_NAN 0x7FC00000u
#define HALF_INFINITY 0x7C00u
#define HALF_NAN 0x7E00u
#define HALF_SIGN 0x8000u
#define REBIAS ((uint32_t)(127 - 15) << 23) /* between the exponents of the two */
#define DROPPED_BITS 13                     /* between their mantissas */

/* (float)most is exact or rounds up, so whatever lies below it fits. */
#define SATURATED(type, x, least, most) \
    (type)((x) >= (float)(most) ? (most) : (x) <= (float)(least) ? (least) : (type)(x))

union single {
    float value;
    uint32_t bits;
};

static float from_bits(uint32_t bits)
{
    union single x = {.bits = bits};
    return x.value;
}

static uint32_t magnitude_bits(float value)
{
    union single x = {.value = value};
    return x.bits << 1 >> 1;
}

static bool is_negative(float value)
{
    union single x = {.value = value};
    return x.bits >> 31;
}

static bool is_nan(float value)
{
    return magnitude_bits(value) > SINGLE_INFINITY;
}

/* From 2^23 on, a float has no room for a fraction, so adding that much rounds. */
static float nearest(float value)
{
    float size = from_bits(magnitude_bits(value));

    if (!(size < 0x1p23f)) return value;
    size += 0x1p23f;
    size -= 0x1p23f;
    return is_negative(value) ? -size : size;
}

static float from_half(uint16_t half)
{
    uint32_t bits = half & ~HALF_SIGN;
    float size = bits > HALF_INFINITY    ? from_bits(SINGLE_NAN)
                 : bits == HALF_INFINITY ? from_bits(SINGLE_INFINITY)
                 : bits >> 10            ? from_bits((bits << DROPPED_BITS) + REBIAS)
                                         : (float)bits * 0x1p-24f;
    return half & HALF_SIGN ? -size : size;
}

static uint16_t to_half(float value)
{
    uint32_t bits = magnitude_bits(value), half;
    float size = from_bits(bits);

    if (is_nan(value)) return HALF_NAN;
    if (size >= 65520.0f) {
        half = HALF_INFINITY;
    } else if (size < 0x1p-14f) {
        half = (uint32_t)nearest(size * 0x1p24f);
    } else {
        uint32_t is_odd = bits >> DROPPED_BITS & 1, under_a_half = (1u << (DROPPED_BITS - 1)) - 1;
        half = (bits - REBIAS + under_a_half + is_odd) >> DROPPED_BITS;
    }
    return (uint16_t)(is_negative(value) ? half | HALF_SIGN : half);
}

/* These four go by 32 bits, since a plain cast would link the library for doubles. */
static float from_uint64(uint64_t x)
{
    float scale = 1;

    for (; x >> 32; scale *= 2) x = x >> 1 | (x & 1); /* a lost bit still breaks a tie */
    return (float)(uint32_t)x * scale;
}

static float from_int64(int64_t x)
{
    return x < 0 ? -from_uint64(0 - (uint64_t)x) : from_uint64((uint64_t)x);
}

static uint64_t to_uint64(float x)
{
    if (x <= 0 || x >= 0x1p64f) return x <= 0 ? 0 : UINT64_MAX;
    uint32_t high = (uint32_t)(x * 0x1p-32f);
    return (uint64_t)high << 32 | (uint32_t)(x - (float)high * 0x1p32f);
}

static int64_t to_int64(float x)
{
    if (x <= -0x1p63f || x >= 0x1p63f) return x < 0 ? INT64_MIN : INT64_MAX;
    return x < 0 ? -(int64_t)to_uint64(-x) : (int64_t)to_uint64(x);
}

static bool is_integer(uint32_t type)
{
    return type >= NPU_TYPE_INT8 && type <= NPU_TYPE_UINT64;
}

uint32_t npu_type_bytes(uint32_t type)
{
    static const uint8_t bytes[] = {
        [NPU_TYPE_BOOL] = 1,   [NPU_TYPE_INT8] = 1,   [NPU_TYPE_UINT8] = 1,
        [NPU_TYPE_INT16] = 2,  [NPU_TYPE_UINT16] = 2, [NPU_TYPE_FLOAT16] = 2,
        [NPU_TYPE_INT32] = 4,  [NPU_TYPE_UINT32] = 4, [NPU_TYPE_FLOAT32] = 4,
        [NPU_TYPE_INT64] = 8,  [NPU_TYPE_UINT64] = 8, [NPU_TYPE_FLOAT64] = 8,
    };
    return type < sizeof bytes ? bytes[type] : 0;
}

float npu_get(uint32_t type, const void *array, uint32_t index)
{
    switch (type) {
    case NPU_TYPE_BOOL: return ((const uint8_t *)array)[index] ? 1.0f : 0.0f;
    case NPU_TYPE_INT8: return (float)((const int8_t *)array)[index];
    case NPU_TYPE_UINT8: return (float)((const uint8_t *)array)[index];
    case NPU_TYPE_INT16: return (float)((const int16_t *)array)[index];
    case NPU_TYPE_UINT16: return (float)((const uint16_t *)array)[index];
    case NPU_TYPE_INT32: return (float)((const int32_t *)array)[index];
    case NPU_TYPE_UINT32: return (float)((const uint32_t *)array)[index];
    case NPU_TYPE_INT64: return from_int64(((const int64_t *)array)[index]);
    case NPU_TYPE_UINT64: return from_uint64(((const uint64_t *)array)[index]);
    case NPU_TYPE_FLOAT16: return from_half(((const uint16_t *)array)[index]);
    case NPU_TYPE_FLOAT64: return (float)((const double *)array)[index];
    default: return ((const float *)array)[index];
    }
}

/* Integers saturate and take NaN as 0. Floats overflow, and have one NaN. */
void npu_put(uint32_t type, void *array, uint32_t i, float x)
{
    if (is_integer(type)) x = is_nan(x) ? 0 : nearest(x);
    if (is_nan(x)) x = from_bits(SINGLE_NAN);
    switch (type) {
    case NPU_TYPE_BOOL: ((uint8_t *)array)[i] = magnitude_bits(x) != 0; break;
    case NPU_TYPE_INT8: ((int8_t *)array)[i] = SATURATED(int8_t, x, INT8_MIN, INT8_MAX); break;
    case NPU_TYPE_UINT8: ((uint8_t *)array)[i] = SATURATED(uint8_t, x, 0, UINT8_MAX); break;
    case NPU_TYPE_INT16: ((int16_t *)array)[i] = SATURATED(int16_t, x, INT16_MIN, INT16_MAX); break;
    case NPU_TYPE_UINT16: ((uint16_t *)array)[i] = SATURATED(uint16_t, x, 0, UINT16_MAX); break;
    case NPU_TYPE_INT32: ((int32_t *)array)[i] = SATURATED(int32_t, x, INT32_MIN, INT32_MAX); break;
    case NPU_TYPE_UINT32: ((uint32_t *)array)[i] = SATURATED(uint32_t, x, 0, UINT32_MAX); break;
    case NPU_TYPE_INT64: ((int64_t *)array)[i] = to_int64(x); break;
    case NPU_TYPE_UINT64: ((uint64_t *)array)[i] = to_uint64(x); break;
    case NPU_TYPE_FLOAT16: ((uint16_t *)array)[i] = to_half(x); break;
    case NPU_TYPE_FLOAT64: ((double *)array)[i] = (double)x; break;
    default: ((float *)array)[i] = x;
    }
}

/* As in ONNX's QuantizeLinear, the whole part of the offset is added after rounding. Each
 * assignment rounds to float32, also where a processor computes with more bits. */
float npu_quantize(uint32_t type, float value, struct npu_channel channel)
{
    float whole = is_integer(type) ? nearest(channel.offset) : 0;
    float fraction = channel.offset - whole;

    value /= channel.scale;
    value += fraction;
    if (is_integer(type)) value = nearest(value) + whole;
    return value;
}

float npu_dequantize(float value, struct npu_channel channel)
{
    value -= channel.offset;
    value *= channel.scale;
    return value;
}
