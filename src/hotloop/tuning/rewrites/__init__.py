"""One rewrite a file. A new one is also listed here.

Its file defines a `Rewrite`, and raises `Declined` to leave a call to torch; gated_silu.py is the shortest example. A
C++ kernel is one header in csrc/training/ and an entry in its table. The search then checks and times it.

Add a row to `CASES` in tests/tuning/test_kernels.py for the tests against float64. The tests also force each exact
rewrite, unchecked, onto awkward models and generated programs. To try more of those:

    HOTLOOP_TEST_PROGRAMS=3000 pytest tests/tuning/test_generated_models.py
"""

from hotloop.tuning.rewrites import (
    attention,
    batch_norm,
    batched_matmul,
    bfloat16,
    compiled,
    convolution,
    cross_entropy,
    dropout,
    fast_dropout,
    gated_silu,
    gelu,
    matmul,
    max_pool,
    memory,
    outside_loss,
    rms_norm,
    zero_rows,
)

MEMORY = memory.REWRITE
_KERNELS = (
    *(matmul, batched_matmul, convolution, attention, cross_entropy, outside_loss),
    *(dropout, gelu, gated_silu, rms_norm, batch_norm, max_pool),
)
# Those of one layer change different calls, so one step times them all. A later layer changes some of the same calls.
LAYERS = tuple(each.REWRITE for each in _KERNELS), (zero_rows.REWRITE, fast_dropout.REWRITE)
# Each changes the whole forward pass, and is timed by whole steps.
WHOLE_MODEL = bfloat16.REWRITE, compiled.REWRITE
ON_REQUEST = {"fast_dropout": fast_dropout.REWRITE, "bfloat16": bfloat16.REWRITE, "compile": compiled.REWRITE}
# Outermost first, which is also the order in which a call is offered to them.
NESTING = MEMORY, *WHOLE_MODEL, *LAYERS[1], *LAYERS[0]
EXACT = tuple(each for layer in LAYERS for each in layer if each not in ON_REQUEST.values())
