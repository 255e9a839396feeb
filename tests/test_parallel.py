import gc
import weakref

from fairseq_ext.parallel import parallel_map


class Cycle:
    def __init__(self):
        self.itself = self


def test_a_worker_leaves_its_parents_garbage_alone():
    """Freeing pinned memory or an event calls CUDA, which a forked process must not."""
    gc.disable()
    try:
        garbage = weakref.ref(Cycle())

        def survives(_):
            gc.collect()
            return garbage() is not None

        assert all(parallel_map(survives, range(2), workers=2))
    finally:
        gc.enable()
