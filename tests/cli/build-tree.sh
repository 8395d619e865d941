#!/bin/bash
# For kernels.rs: arranges Debian's stable kernel in the folder `tree` as its build would have
# left it. To be quick, it has only the modules that a guest loads.
set -euo pipefail

mmdebstrap --quiet --mode=chrootless --variant=extract --skip=check/chrootless \
    --include=linux-image-amd64,tiny-initramfs trixie debian ${CXEMU_MIRROR:+"$CXEMU_MIRROR"}
installed=$(echo debian/usr/lib/modules/*)
mkdir -p tree/arch/x86/boot tree/include/config
mv debian/boot/vmlinuz-* tree/arch/x86/boot/bzImage
mv debian/boot/config-* tree/.config
mv "$installed"/modules.builtin* tree
basename "$installed" > tree/include/config/kernel.release

# add NAME: the module and those that it needs, unless they are built in.
add() {
    local file needed
    file=$(find "$installed/kernel" -name "${1//[-_]/[-_]}.ko.xz" -printf '%P')
    file=${file%.xz}
    [[ -n $file && ! -e tree/$file ]] || return 0
    mkdir -p "tree/${file%/*}"
    xz --decompress < "$installed/kernel/$file.xz" > "tree/$file"
    [[ $1 == dummy ]] || echo "${file%.ko}.o" >> tree/modules.order
    for needed in $(sed -zn 's/^depends=//p' "tree/$file" | tr ',\0' '  '); do
        add "$needed"
    done
}

for module in virtio_pci virtio_blk virtio_console erofs overlay 9pnet_virtio 9p configfs \
    crc32c_generic ib_uverbs rdma_ucm ib_umad mlx5_ib dummy; do
    add "$module"
done
