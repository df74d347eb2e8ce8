/* In a file of its own, so that firmware with no console can leave the text out. */
#include "npu.h"

const char *npu_explain(enum npu_status status)
{
    switch (status) {
    case NPU_OK: return "done";
    case NPU_RUNNING: return "the pass has not ended yet";
    case NPU_IN_USE: return "a pass is under way; wait for it first";
    case NPU_MISALIGNED: return "the device memory, the image or the workspace is misaligned";
    case NPU_NO_ROOM: return "the device memory or the workspace is too small; see model.h";
    case NPU_NOT_AN_IMAGE: return "not a model image; `npuc package` makes one";
    case NPU_NEWER_IMAGE: return "the image is newer than this runtime; build with its package";
    case NPU_DAMAGED_IMAGE: return "the image is damaged; copy or package it again";
    case NPU_OTHER_MACHINE: return "the image is for another target; compile it for this one";
    case NPU_NOT_LOADED: return "the device is not open, or the model is not loaded";
    case NPU_NEEDS_HOST: return "the model has host steps; set its `host` to a function for them";
    case NPU_HOST_FAILED: return "the function for a host step failed";
    case NPU_OTHER_DEVICE: return "ID or CORES is not that of the target; check the board";
    case NPU_NO_RESPONSE: return "the device does not respond; check its clock and its memory";
    case NPU_ASLEEP: return "the device keeps falling asleep";
    case NPU_FAULTED: return "the program faults; `npuc verify` and `npuc run` may tell why";
    case NPU_TIMED_OUT: return "the program does not finish within the device's timeout_us";
    case NPU_CORRUPTED: return "the code or the weights keep changing in device memory";
    }
    return "unknown status";
}
