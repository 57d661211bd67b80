"""A shipper with the real pipeline and `--delete-after`."""

from raylog_otel.emitter.shipping.cleanup import Cleanup, restore_user_jobs
from tests.support.shipping import Rig, real_pipeline

DEAD_PID = 5_000_000  # Above the kernel's highest.


class CleaningRig(Rig):
    def __init__(self, session, after_s):
        super().__init__(session, lambda: real_pipeline(session))
        self.after_s = after_s

    def start(self, **options):
        super().start(**options)
        index = self.pipeline.index
        restore_user_jobs(index, self.offsets)
        cleanup = Cleanup(self.handle.tailer, index, self.session, self.offsets, self.after_s)
        self.shipper.clean_up(self.handle, cleanup)
        return self
