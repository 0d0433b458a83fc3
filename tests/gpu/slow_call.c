// For CUDA_INJECTION64_PATH: adds SLOW_MICROS to each call of the driver's function SLOW_CALL.
#include <cupti.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char *slow_call;
static long long nanoseconds;

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void CUPTIAPI delay(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
    const CUpti_CallbackData *call = data;
    if (call->callbackSite == CUPTI_API_ENTER && strcmp(call->functionName, slow_call) == 0) {
        long long start = now();
        while (now() - start < nanoseconds) continue;
    }
}

int InitializeInjection(void) {
    const char *micros = getenv("SLOW_MICROS");
    CUpti_SubscriberHandle subscriber;
    slow_call = micros ? getenv("SLOW_CALL") : "";
    nanoseconds = micros ? 1000 * atoll(micros) : 0;
    return cuptiSubscribe(&subscriber, delay, NULL) == CUPTI_SUCCESS &&
           cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API) == CUPTI_SUCCESS;
}
