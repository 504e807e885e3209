#!/bin/sh
# Runs the GPU tests and benchmarks of heter-ps, and writes a JSON report. `--help` lists the options.
#
# It needs an NVIDIA driver and gzip. NVRTC and NCCL are used if they are on the library
# path, in a CUDA toolkit or in Python's NVIDIA wheels; HETER_NVRTC and HETER_NCCL override that.
# The tests of the wheel run on python3, or on HETER_PYTHON.
set -eu
here=$(cd "$(dirname "$0")" && pwd)

wheels=$("${HETER_PYTHON:-python3}" -c '
import importlib.util
spec = importlib.util.find_spec("nvidia")
print(*spec.submodule_search_locations if spec else [], sep="\n")' 2>/dev/null | head -n 1)
toolkit=${CUDA_HOME:-/usr/local/cuda}

# These go last, so that whatever the loader finds by itself on LD_LIBRARY_PATH wins. The wheels
# come before the toolkit, since torch needs the versions that came with it.
for folder in "${wheels:-/nonexistent}"/*/lib "$toolkit/lib64"; do
    for library in "$folder"/libnvrtc.so.1? "$folder/libnccl.so.2"; do
        if [ -e "$library" ]; then
            export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder"
            break
        fi
    done
done
export PATH="$PATH:$toolkit/bin"

if ! problem=$("$here/bin/gpu-check" --version 2>&1); then
    echo "run.sh: the programs cannot start. They need a C library as new as" >&2
    echo "that of the machine that built them:" >&2
    echo "$problem" >&2
    exit 1
fi
[ -e "$here/bin/heter-ps" ] || gunzip "$here/bin/heter-ps.gz"
exec "$here/bin/gpu-check" --bundle "$here" "$@"
