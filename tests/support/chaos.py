"""Strikes a group under load with faults drawn from a seed.

The seed fixes the faults and their victims, but not where in the stream each one lands.
"""

import contextlib
import random
import shutil
import signal
from collections import Counter
from collections.abc import Callable, Iterator

from confluent_kafka.admin import NewPartitions

from tests.support import damage
from tests.support.broker import Broker
from tests.support.broker_cluster import Cluster
from tests.support.click_stream import clicks, login_and_erasure, with_signals
from tests.support.deployments import by_src
from tests.support.faulty import FaultyDeployment, TrappedProcess
from tests.support.traps import COMMIT_STAGES, RESTORE_STAGES

WORKERS = "abcd"
SHARDS = len(WORKERS)  # so that every worker has commits to be struck in
DAMAGES = (
    damage.garble_the_pointer_to_the_manifest,
    damage.garble_a_table,
    damage.delete_the_tables,
    damage.garble_the_write_ahead_log,
)


class Chaos:
    """Strikes the brokers too, if given a `cluster`. `struck` counts the faults by kind."""

    def __init__(self, deploy: Callable[..., FaultyDeployment], seed: int, cluster: Cluster | None):
        self.struck: Counter[str] = Counter()
        self._seed, self._rng, self._cluster = seed, random.Random(seed), cluster
        self._down: Broker | None = None
        self._static = bool(seed & 1)
        self._keyed = not seed & 2
        self._partitions = self._rng.choice([1, 3, 4, 6])
        self._running: dict[str, TrappedProcess] = {}
        own = {"brokers": cluster.address} if cluster else {}
        self.deployment = deploy(
            partitions=self._partitions, shards=SHARDS, publish_seen=5 * self._keyed, **own
        )

    def run(self, faults: int) -> None:
        """Return with the load off, every broker in sync and at least one worker running."""
        for name in WORKERS[:2]:
            self._start(name)
        with (
            self.deployment.under_load(self._events(), by_src if self._keyed else None),
            contextlib.ExitStack() as stack,
        ):
            stack.callback(self._heal)
            self.deployment.wait_for_progress(20)
            for _ in range(faults):
                fault = self._rng.choice(self._possible_faults())
                victim = self._rng.choice(sorted(self._running))
                print(f"{fault.__name__} {victim} of {''.join(self._running)}")
                fault(victim)
                self.struck[fault.__name__] += 1
                if self._rng.random() < 0.5:  # or else the next fault meets this one's recovery
                    self.deployment.wait_for_progress(20)

    def kill_in_commit(self, victim: str) -> None:
        self._kill_at(victim, self._rng.choice(COMMIT_STAGES))
        self._start(victim)

    def lose_disk(self, victim: str) -> None:
        self._kill_at(victim, self._rng.choice(COMMIT_STAGES))
        self.deployment.lose_disk(victim)
        self._start(victim)

    def corrupt_disk(self, victim: str) -> None:
        self._kill_at(victim, self._rng.choice(COMMIT_STAGES))
        self._rng.choice(DAMAGES)(self.deployment.disk(victim))
        self._start(victim)

    def bring_back_old_disk(self, victim: str) -> None:
        disk, old = self.deployment.disk(victim), self.deployment.folder / "old"
        self._kill_at(victim, "stored")
        shutil.copytree(disk / "rocksdb", old)
        self._start(victim)
        self._kill_at(victim, "stored")
        shutil.rmtree(disk / "rocksdb")
        old.rename(disk / "rocksdb")
        self._start(victim)

    def kill_in_restore(self, victim: str) -> None:
        self._kill_at(victim, "committed")  # leaves a tail to copy
        stage = self._rng.choice(RESTORE_STAGES)
        self.deployment.set_trap(victim, stage)
        self._start(victim)
        self._kill_at(victim, stage, is_set=True)
        self._start(victim)

    def make_zombie(self, victim: str) -> None:
        stage = self._rng.choice(COMMIT_STAGES)
        self.deployment.hold_in_commit(victim, stage)
        self._running[victim].pause()
        self.deployment.wait_for_members(len(self._running) - 1)
        if self._rng.random() < 0.5:
            self.deployment.wait_for_progress(20)
        self.deployment.release(victim, stage)
        self._running[victim].wake()

    def add_worker(self, _victim: str) -> None:
        self._start(self._rng.choice([name for name in WORKERS if name not in self._running]))

    def add_worker_in_restore(self, victim: str) -> None:
        self._kill_at(victim, "committed")
        stage = self._rng.choice(RESTORE_STAGES)
        self.deployment.set_trap(victim, stage)
        self._start(victim)
        self.deployment.wait_until_trapped(victim, stage)
        self.add_worker(victim)
        self.deployment.wait_for_rebalance()
        self.deployment.release(victim, stage)

    def stop_worker(self, victim: str) -> None:
        worker = self._running.pop(victim)
        worker.wait_for_log("preparing")  # from here on it handles signals
        worker.signal(signal.SIGTERM)
        # An earlier fault may have fenced its last commit.
        assert worker.wait() == 0 or "the last commit failed" in worker.stderr, worker.stderr

    def kill_worker(self, victim: str) -> None:
        self._running.pop(victim).kill()

    def add_partition(self, _victim: str) -> None:
        self._partitions += 1
        topic = self.deployment.topics.input

        def grown() -> bool:  # a controller that has just changed may fail a try, or its answer
            new = NewPartitions(topic, self._partitions)
            self.deployment.admin.create_partitions([new], request_timeout=5)[topic].exception()
            return len(self.deployment.spans(topic)) == self._partitions

        self.deployment.wait_until(grown, "a new partition")
        self.deployment.refresh_input()

    def lose_leader(self, victim: str) -> None:
        topic = self._rng.choice(self.deployment.topics.lasting)
        self._lose_broker(victim, lambda: self._cluster.leader_of(topic))

    def lose_group_coordinator(self, victim: str) -> None:
        self._lose_broker(victim, lambda: self._cluster.group_coordinator(self.deployment.name))

    def lose_transaction_coordinator(self, victim: str) -> None:
        def coordinator() -> Broker:
            worker = victim if self._static else self._worker_id(victim)
            return self._cluster.transaction_coordinator(f"{self.deployment.name}-{worker}")

        self._lose_broker(victim, coordinator)

    def lose_controller(self, victim: str) -> None:
        self._lose_broker(victim, self._cluster.controller)

    def move_leaders_back(self, victim: str) -> None:
        self._heal()
        with self._in_commit(victim):
            self._cluster.elect_preferred_leaders()

    def slow_broker(self, victim: str) -> None:
        """A worker is killed in a commit, and comes back, while the broker stutters."""
        self._heal()
        with self._rng.choice(list(self._cluster.nodes.values())).slowed():
            self.kill_in_commit(victim)
            self.deployment.wait_for_progress(20)

    def _lose_broker(self, victim: str, find: Callable[[], Broker]) -> None:
        """Kill, stop or freeze a broker in the victim's commit. It recovers in the next faults."""
        self._heal()
        how = self._rng.choice(["kill", "kill", "stop", "freeze"])
        with contextlib.ExitStack() as outage:
            with self._in_commit(victim):
                self._down = find()
                if how == "freeze":
                    outage.enter_context(self._down.frozen())
                else:
                    (self._down.kill if how == "kill" else self._down.stop)()
                    outage.callback(self._down.launch)
            print(f"  {how} node {self._down.node}")
            self._cluster.wait_until_replaced(self._down)

    def _heal(self) -> None:
        """Only one node may be missing at a time, or Kafka itself would stop."""
        if self._down:
            self._down.wait_until_up()
            self._cluster.wait_until_in_sync()
            self._down = None

    @contextlib.contextmanager
    def _in_commit(self, victim: str) -> Iterator[None]:
        stage = self._rng.choice(COMMIT_STAGES)
        self.deployment.hold_in_commit(victim, stage)
        yield
        self.deployment.release(victim, stage)

    def _worker_id(self, worker: str) -> str:
        disk = self.deployment.disk(worker)
        return f"{(disk / 'worker-id').read_text()}-{disk.stat().st_ino}"

    def _possible_faults(self) -> list[Callable[[str], None]]:
        faults = [self.kill_in_commit, self.lose_disk, self.corrupt_disk]
        faults += [self.bring_back_old_disk, self.kill_in_restore]
        if len(self._running) < len(WORKERS):
            faults += [self.add_worker, self.add_worker, self.add_worker_in_restore]
        if len(self._running) > 1:
            faults += [self.make_zombie, self.make_zombie, self.stop_worker, self.kill_worker]
        if not self._keyed:  # it would move srcs between partitions, which reorders removals
            faults.append(self.add_partition)
        if self._cluster:
            faults += [self.lose_leader, self.lose_controller, self.move_leaders_back]
            faults += [self.lose_group_coordinator, self.lose_transaction_coordinator]
            faults.append(self.slow_broker)
        return faults

    def _events(self) -> Iterator[dict]:
        events = clicks(self._seed, removals=0.1 * self._keyed)
        for number, event in enumerate(with_signals(events, self._seed) if self._keyed else events):
            yield event
            if self._keyed and number % 200 == 199 and event.get("src", "").startswith("u"):
                yield {"op": "erase", "src": event["src"]}
                yield from login_and_erasure(number, event["ts"])

    def _start(self, name: str) -> None:
        self._running[name] = self.deployment.start(name, static=self._static)

    def _kill_at(self, victim: str, stage: str, is_set: bool = False) -> None:
        if not is_set:
            self.deployment.set_trap(victim, stage)
        self.deployment.wait_until_trapped(victim, stage)
        self._running[victim].kill()
        self.deployment.release(victim, stage)
