"""A machine with systemd, on which the Debian package can be installed."""

from machine import Machine

# `drover` for the system's server.
DROVER = "runuser -u drover -- env DROVER_DATA_DIR=/var/lib/drover drover"
# It runs until /tmp/go is there.
WAITING_JOB = "--shell -- 'until [ -e /tmp/go ]; do sleep 0.2; done; echo attempt $DROVER_ATTEMPT'"


class Debian(Machine):
    def __init__(self, package):
        super().__init__(systemd=True)
        self._package = package
        # The host has the package's dependencies, but the emulator would take long to read its whole list.
        self.run("""mount -t tmpfs empty /var/lib/dpkg
                    mkdir /var/lib/dpkg/{info,updates}
                    touch /var/lib/dpkg/status""")

    def install(self):
        self.run(f"dpkg --force-depends --install '{self._package}'")

    def show(self, unit, name):
        return self.output(f"systemctl show --value -p {name} {unit}")

    def start_master(self):
        self.run("systemctl enable --now droverd")
        self.until(f"{DROVER} workers")

    def start_master_and_worker(self):
        self.run("""echo 'slots = 0' >/etc/drover/drover.toml
                    printf 'masters = ["unix:/var/lib/drover/drover.sock"]\\nname = "second"\\n' >/etc/drover/worker.toml""")
        self.start_master()
        self.run("systemctl enable --now droverd-worker")
        self.until(f"{DROVER} workers | grep second")

    def start_waiting_job(self, drover=DROVER):
        id = self.output(f"{drover} submit {WAITING_JOB}")
        self.until(f"{drover} show --json {id} | grep STARTED")
        return id
