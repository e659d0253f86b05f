"""What the VM boots: Debian's kernel, unpacked and not installed, and a RAM disk made from guest/."""

import fcntl
import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

GUEST = Path(__file__).resolve().parent / "guest"
# Installed, the NFS packages would start daemons on the host.
PACKAGES = ["busybox-static", "nfs-kernel-server", "nfs-common", "libtirpc3", "libwrap0"]
# What it takes to mount the host's files, each after those that it needs. Some kernels have some built in.
EARLY_MODULES = """virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_console
                   netfs fscache 9pnet 9pnet_virtio 9p overlay""".split()


def _run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, **options)
    if result.returncode != 0:
        raise RuntimeError(f"{argv[0]} failed: {result.stderr.decode(errors='replace')}")
    return result.stdout


def _unpack(folder):
    image = re.search(r"Depends: (linux-image-(\S+))", _run("apt-cache", "depends", "linux-image-amd64").decode())
    if not image:
        raise RuntimeError("apt does not know linux-image-amd64; run apt-get update")
    with tempfile.TemporaryDirectory() as downloads:
        _run("apt-get", "download", "-qq", image[1], *PACKAGES, cwd=downloads)
        for package in Path(downloads).glob("*.deb"):
            _run("dpkg-deb", "--extract", package, folder)
    _run(folder / "bin/busybox", "depmod", "-b", folder, image[2])
    # QEMU can boot the bare kernel, which spares the emulator from unpacking it each time.
    packed = (folder / f"boot/vmlinuz-{image[2]}").read_bytes()
    (folder / "vmlinux").write_bytes(lzma.LZMADecompressor().decompress(packed[packed.index(b"\xfd7zXZ\0"):]))


def fetch(cache):
    """Gives a folder with `vmlinux` and the packages' files. Remove `cache` to get a newer kernel."""
    debian, partial = cache / "debian", cache / "partial"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not debian.exists():
            shutil.rmtree(partial, ignore_errors=True)
            _unpack(partial)
            partial.rename(debian)
    return debian


def make_ram_disk(debian):
    modules = {path.stem: path for path in debian.glob("lib/modules/**/*.ko")}
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        for name in "bin", "changes", "dev", "host", "modules", "new", "proc":
            (tree / name).mkdir()
        shutil.copytree(GUEST, tree / "guest")
        (tree / "guest/init").rename(tree / "init")
        shutil.copy(debian / "bin/busybox", tree / "bin")
        for order, name in enumerate(EARLY_MODULES):
            if name in modules:
                shutil.copy(modules[name], tree / f"modules/{order:02}-{name}.ko")
        names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
        return _run(debian / "bin/busybox", "cpio", "-o", "-H", "newc", "-R", "0:0", cwd=tree, input=names.encode())
