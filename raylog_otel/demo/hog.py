"""The demo's job that runs out of memory, on a node whose threshold is set low for it."""

import logging
import time

import ray

SHARD_BYTES, SHARDS = 32 << 20, 256


def load_dataset(rank: int) -> int:
    """Rank 1 keeps each shard that it reads."""
    prefix = f"[rank{rank}]: "  # As torch.distributed writes it.
    logging.basicConfig(level="INFO", format=prefix + "%(asctime)s %(levelname)s %(message)s")
    kept = []
    for shard in range(SHARDS):
        if rank == 1:
            kept.append(b"x" * SHARD_BYTES)
        if shard % 10 == 0:
            logging.info("read shard %d, holding %.1f GB", shard, len(kept) * SHARD_BYTES / 2**30)
        time.sleep(0.03)  # Ray looks at the memory only a few times a second.
    return len(kept)


if __name__ == "__main__":
    ray.init()
    on_the_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.01}, max_retries=0)
    ray.get([ray.remote(load_dataset).remote(0), on_the_head(load_dataset).remote(1)])
