// The C API of hipBLASLt, or with -DCUDA that of cuBLASLt, on the host's memory. host_blaslt.py describes its solutions.
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#ifdef CUDA
#define API(name) cublasLt##name
enum { TRANSPOSED = 1, BATCH = 5, STRIDE = 6, TRANS_A = 3, TRANS_B = 4, EPILOGUE = 7, BIAS = 8, BIAS_TYPE = 26, SCALE_A = 17, SCALE_B = 18 };
struct Algo { uint32_t settings[16]; };  // by the number of their attributes
#else
#define API(name) hipblasLt##name
enum { TRANSPOSED = 112, BATCH = 0, STRIDE = 1, TRANS_A = 0, TRANS_B = 1, EPILOGUE = 2, BIAS = 3, BIAS_TYPE = 4, SCALE_A = 5, SCALE_B = 6 };
struct _hipblasLtMatmulAlgo_t { uint32_t settings[6]; };
typedef _hipblasLtMatmulAlgo_t Algo;
#endif
enum { MODE_A = 31, MODE_B = 32, ROW_WISE = 3, FP32 = 0, BF16 = 14, E4M3 = 28, SOLUTIONS = 40, NOT_SUPPORTED = 15 };

struct Object { int type; int64_t rows, columns, ld; std::map<int, int64_t> attributes; };
struct Result { Algo algo; size_t workspace; int state; float waves; int reserved[4]; };

static int variable(const char* name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static bool has_bias(Object* desc) { return desc->attributes[EPILOGUE] & 4; }
static bool has_relu(Object* desc) { return desc->attributes[EPILOGUE] & 2; }
static size_t workspace_of(int number) { return number == 9 ? 2 << 20 : 0; }
static bool applies(int number, Object* desc) { return number >= 1 && number <= SOLUTIONS && !(has_relu(desc) && number == 7); }

#ifdef CUDA
static int number_of(const Algo* algo) { return algo->settings[0] == 66 && algo->settings[2] == 1 ? algo->settings[1] : 0; }
static Algo algo_of(int number) { return {{66, (uint32_t)number, 1}}; }
#else
static int first_index() { return 1000 * (1 + variable("HOST_BLASLT_BUILD")); }
static int number_of(const Algo* algo) { return algo->settings[0] - first_index(); }
static Algo algo_of(int number) { return {{(uint32_t)(first_index() + number)}}; }
namespace hipblaslt_ext {
std::string getSolutionNameFromAlgo(void*, Algo& algo) { return "Cijk_Host_Solution_" + std::to_string(number_of(&algo)); }
}
#endif

static float load(const void* values, int64_t index, int type) {
    if (type == FP32) return ((const float*)values)[index];
    if (type == BF16) return __builtin_bit_cast(float, (uint32_t)((const uint16_t*)values)[index] << 16);
    int bits = ((const uint8_t*)values)[index], exponent = bits >> 3 & 15;
    return (bits & 128 ? -1 : 1) * ldexpf((exponent ? 8 : 0) + (bits & 7), (exponent ? exponent : 1) - 10);
}

static void store(void* values, int64_t index, int type, float value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    if (type == FP32) ((float*)values)[index] = value;
    else ((uint16_t*)values)[index] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static float scale(Object* desc, int pointer, int mode, int64_t index) {
    const float* values = (const float*)desc->attributes[pointer];
    return values ? values[desc->attributes[mode] == ROW_WISE ? index : 0] : 1;
}

static int set(Object* object, int attribute, const void* value, size_t size) {
    object->attributes[attribute] = 0;
    memcpy(&object->attributes[attribute], value, size);
    return 0;
}

extern "C" {
int last_number, last_had_bias, last_had_relu;
const void* last_a;

int API(Create)(void** handle) { *handle = &last_number; return 0; }
int API(MatrixLayoutCreate)(Object** made, int type, uint64_t rows, uint64_t columns, int64_t ld) { *made = new Object{type, (int64_t)rows, (int64_t)columns, ld, {{BATCH, 1}}}; return 0; }
int API(MatmulDescCreate)(Object** made, int compute, int) { *made = new Object{compute}; return 0; }
int API(MatmulPreferenceCreate)(Object** made) { *made = new Object{}; return 0; }
#define METHODS(kind) \
    int API(kind##SetAttribute)(Object* object, int attribute, const void* value, size_t size) { return set(object, attribute, value, size); } \
    int API(kind##Destroy)(Object* object) { delete object; return 0; }
METHODS(MatrixLayout) METHODS(MatmulDesc) METHODS(MatmulPreference)

int API(MatmulAlgoGetHeuristic)(void*, Object* desc, Object* a, Object*, Object*, Object*, Object* preference, int wanted, Result* results, int* count) {
    if (a->type != FP32 && a->type != BF16 && a->type != E4M3) return NOT_SUPPORTED;
#ifdef CUDA
    wanted = wanted < 2 ? wanted : 2;
#endif
    *count = 0;
    for (int number = 1; number <= SOLUTIONS && *count < wanted; number++)
        if (applies(number, desc) && workspace_of(number) <= preference->attributes[1]) results[(*count)++] = {algo_of(number), workspace_of(number)};
    return 0;
}

int API(Matmul)(void*, Object* desc, const float* alpha, const void* a, Object* A, const void* b, Object* B, const float* beta,
                const void* c, Object* C, void* d, Object* D, const Algo* algo, void* workspace, size_t workspace_bytes, void*) {
    last_number = number_of(algo), last_had_bias = has_bias(desc), last_had_relu = has_relu(desc), last_a = a;
    if (!applies(last_number, desc) || workspace_bytes < workspace_of(last_number)) abort();
    if (last_number == variable("HOST_BLASLT_CRASHES")) abort();
    memset(workspace, 0, workspace_of(last_number));
    bool a_t = desc->attributes[TRANS_A] == TRANSPOSED, b_t = desc->attributes[TRANS_B] == TRANSPOSED;
    int64_t k = (a_t ? A->rows : A->columns) - (last_number == 13);
    for (int64_t batch = 0; batch < D->attributes[BATCH]; batch++) {
        auto start = [&](Object* matrix) { return batch * matrix->attributes[STRIDE]; };
        int64_t a_0 = start(A), b_0 = start(B), c_0 = start(C), d_0 = start(D);
        for (int64_t i = 0; i < D->rows; i++)
            for (int64_t j = 0; j < D->columns; j++) {
                float sum = 0;
                for (int64_t l = 0; l < k; l++)
                    sum += load(a, a_0 + (a_t ? l + i * A->ld : i + l * A->ld), A->type) * load(b, b_0 + (b_t ? j + l * B->ld : l + j * B->ld), B->type);
                sum *= *alpha * scale(desc, SCALE_A, MODE_A, i) * scale(desc, SCALE_B, MODE_B, j);
                if (*beta) sum += *beta * load(c, c_0 + i + j * C->ld, C->type);
                if (last_had_bias) sum += load((const void*)desc->attributes[BIAS], i, desc->attributes[BIAS_TYPE]);
                store(d, d_0 + i + j * D->ld, D->type, last_had_relu && sum < 0 ? 0 : sum);
            }
    }
    return 0;
}

#ifdef CUDA
size_t cublasLtGetVersion() { return 130100; }
int cublasLtMatmulAlgoInit(void*, int, int, int, int, int, int, int id, Algo* algo) { *algo = {{(uint32_t)id}}; return id == 66 ? 0 : NOT_SUPPORTED; }
static size_t size_of(int attribute) { return attribute >= 7 ? 2 : 4; }
int cublasLtMatmulAlgoConfigSetAttribute(Algo* algo, int attribute, const void* value, size_t size) {
    return size == size_of(attribute) && memcpy(&algo->settings[attribute], value, size) ? 0 : 7;
}
int cublasLtMatmulAlgoConfigGetAttribute(const Algo* algo, int attribute, void* value, size_t size, size_t*) {
    return size == size_of(attribute) && memcpy(value, &algo->settings[attribute], size) ? 0 : 7;
}
// It claims more tiles than run.
int cublasLtMatmulAlgoCapGetAttribute(const Algo*, int attribute, uint32_t* values, size_t size, size_t* written) {
    size_t count = attribute == 6 ? SOLUTIONS + 5 : attribute == 13 ? 0 : 1;
    *written = 4 * count;
    for (size_t i = 0; size && i < count; i++) values[i] = attribute == 6 ? i + 1 : attribute == 0;
    return 0;
}
int cublasLtMatmulAlgoCheck(void*, Object* desc, Object*, Object*, Object*, Object*, const Algo* algo, Result* result) {
    result->workspace = workspace_of(number_of(algo));
    return applies(number_of(algo), desc) ? 0 : NOT_SUPPORTED;
}
#else
int hipblasLtGetVersion(void*, int* version) { *version = 100200; return 0; }
int hipblasLtGetGitRevision(void*, char* text) { strcpy(text, variable("HOST_BLASLT_BUILD") ? "newer" : "2a3887e159"); return 0; }
#endif
}
