"""A large batch that meets a dead NFS server. No job names a resource."""

import json

JOBS, SLOTS, MOST_STUCK = 500, 4, 12


def jobs(vm, state):
    return [json.loads(line) for line in vm.output(f"drover list --json --state {state}").splitlines()]


def test_the_healthy_half_finishes_and_the_rest_does_when_the_server_is_back(vm):
    vm.run(f"""nfs-up
               mkdir /run/local
               for i in $(seq {JOBS // 2}); do
                 echo $i >/run/export/$i
                 echo $i >/run/local/$i
                 printf '%s\\n' /mnt/nfs/$i /run/local/$i
               done >/run/items
               droverd --slots {SLOTS} --stall-after 3s --metrics-listen 127.0.0.1:9464 &""")
    vm.until("drover workers")
    ids = vm.output("nfs-hang; drover map --detach -- sha256sum </run/items").split()
    on_nfs, local = ids[0::2], ids[1::2]

    vm.run(f"drover wait {' '.join(local)}")
    vm.run("drover resources | grep 'mount:/mnt/nfs .*QUARANTINED'")
    assert vm.output("drover run --queue other -- echo ran") == "ran"
    assert len(jobs(vm, "accepted")) >= len(on_nfs) - MOST_STUCK
    why = vm.output(f"drover why {on_nfs[-1]}")
    assert "mount:/mnt/nfs" in why and "quarantined" in why

    vm.run(f"nfs-heal; drover wait {' '.join(on_nfs)}")
    assert "QUARANTINED" not in vm.output("drover resources")
    metrics = vm.output("curl -sf http://127.0.0.1:9464/metrics").splitlines()
    stuck = sum(float(line.split()[-1]) for line in metrics if line.startswith("drover_jobs_stuck_total"))
    assert 2 <= stuck <= MOST_STUCK
