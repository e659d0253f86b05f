#!/bin/bash
# collect-libraries.sh ROOT copies into ROOT what its programs load from /opt/grpc, and prints the
# Debian packages that have their other libraries.
set -euo pipefail

root=$1 prefix=/opt/grpc
loaded=$(ldd "$root"/usr/bin/*)
if grep 'not found' <<<"$loaded" >&2; then exit 1; fi
mapfile -t libraries < <(awk '$2 == "=>" { print $3 }' <<<"$loaded" | xargs realpath -s | sort -u)

mkdir -p "$root$prefix"/{lib,licenses}
for library in "${libraries[@]}"; do
  if [[ $library == "$prefix"/* ]]; then
    cp -L "$library" "$root$prefix/lib/"
    strip --strip-debug "$root$library"
  else
    dpkg-query --search "*${library#/usr}" | cut -d: -f1
  fi
done | sort -u

# Scanners of images find the packages' versions here.
cp -r "$prefix/conda-meta" "$root$prefix/"
while IFS= read -r licenses; do
  cp -r "$licenses" "$root$prefix/licenses/$(basename "${licenses%/info/licenses}")"
done < <(find /opt/mamba/pkgs -type d -path '*/info/licenses')
# So that this OpenSSL has the system's authorities and settings.
ln -s /usr/lib/ssl "$root$prefix/ssl"
