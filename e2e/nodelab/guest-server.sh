#!/bin/bash
# Run on the node: the stand-ins for the NFS servers that people have. Each has a network namespace, and so an address and
# NFS versions of its own. It starts with its first export, and costs nothing until then.
# Usage: guest-server.sh KIND ADDRESS PATH [SQUASH]
# Run it again to change an export's squashing, and never twice at once.
set -euo pipefail
kind=$1 address=$2 path=$3
state=/run/stand-ins/$kind pool=/export/$kind

inside() { nsenter --target "$(cat "$state/pid")" --mount --net --uts "$@"; }

make_pool() {
  mkdir "$pool"
  truncate -s 2G "$pool.img"
  case $kind in
    appliance) mkfs.btrfs -q "$pool.img" >/dev/null && mount -o loop "$pool.img" "$pool" ;;
    mapped | ganesha) mkfs.xfs -q "$pool.img" && mount -o loop "$pool.img" "$pool" ;;
    zfs)
      # ZFS's programs run `exportfs -ra`, which drops the node's own exports. So only other stand-ins may be tested beside it.
      modprobe zfs zfs_arc_max=$((256 << 20)) || { echo "the zfs stand-in needs NODELAB_ZFS=1" >&2 && exit 1; }
      zpool create -m "$pool" -O compression=lz4 -O acltype=posix -O xattr=sa tank "$pool.img"
      ;;
  esac
}

# A client takes two NFSv4 servers of one host name for the same server.
make_machine() {
  local gateway=${address%.*}.1
  setsid -f unshare --mount --net --uts --propagation slave sh -c "echo \$\$ >$state/pid; exec sleep infinity" &>/dev/null
  until [ -s "$state/pid" ]; do sleep 0.1; done
  ip link add "$kind" up type veth peer name eth0 netns "$(cat "$state/pid")"
  ip addr add "$gateway/24" dev "$kind"
  inside bash -e <<END
echo $kind >/proc/sys/kernel/hostname
ip link set lo up; ip link set eth0 up; ip addr add $address/24 dev eth0; ip route add default via $gateway
mount -t tmpfs run /run; mount -t tmpfs state /var/lib/nfs
mkdir -p /run/{rpc_pipefs,rpcbind,ganesha} /var/lib/nfs/{sm,sm.bak,nfsdcld,ganesha}; touch /var/lib/nfs/{etab,rmtab}
rpcbind; rpc.statd --no-notify
END
}

# The usual lease, so that a delegation lasts as long as it does on a real server.
start_kernel_server() {
  inside bash -e <<END
mount -t nfsd nfsd /proc/fs/nfsd; mount -t rpc_pipefs pipefs /run/rpc_pipefs
nfsdcld; rpc.mountd; rpc.nfsd --lease-time 90 $*
END
}

# Ganesha is started for its first export, and told of each later one.
export_by_ganesha() {
  local config=/etc/ganesha/ganesha.conf id
  [ -e "$state/ganesha" ] || cat >$config <<END
NFS_CORE_PARAM { Enable_RQUOTA = false; mount_path_pseudo = true; }
NFSv4 { Graceless = true; Only_Numeric_Owners = true; }
END
  id=$(wc -l <$config)
  cat >>$config <<END
EXPORT { Export_Id = $id; Path = $path; Pseudo = $path; Access_Type = RW; SecType = sys; FSAL { Name = VFS; }
  Squash = $squash; Anonymous_Uid = ${anonymous%:*}; Anonymous_Gid = ${anonymous#*:}; }
END
  if [ -e "$state/ganesha" ]; then
    kill -HUP "$(inside cat /run/ganesha/ganesha.pid)"
  else
    inside ganesha.nfsd -f $config -L /var/log/ganesha.log -p /run/ganesha/ganesha.pid &>/dev/null
    touch "$state/ganesha"
  fi
  timeout 120 sh -c "until showmount -e $address 2>/dev/null | grep -q '^$path '; do sleep 1; done"
}

# A new share belongs to root, whom each of these servers squashes. So, as the README says, its user has given it to
# the anonymous user. The mode stays 0755.
make_share() {
  case $kind in
    appliance) btrfs -q subvolume create "$path" && mkdir "$path"/{@eaDir,#recycle} ;;
    zfs) zfs create "tank/${path##*/}" ;;
    *) mkdir "$path" ;;
  esac
  chown "$anonymous" "$path"
}

if [ ! -d "$state" ]; then
  make_pool
  mkdir -p "$state"
  make_machine
  case $kind in
    appliance) start_kernel_server --no-nfs-version 4.2 ;;
    mapped | zfs) start_kernel_server ;;
  esac
fi
case $kind in
  appliance) squash=root_squash anonymous=1025:100 ;;
  mapped) squash=all_squash anonymous=1000:100 ;;
  zfs | ganesha) squash=root_squash anonymous=65534:65534 ;;
esac
squash=${4:-$squash}
[ -d "$path" ] || make_share
if [ "$kind" = ganesha ]; then
  export_by_ganesha
else
  fsid=$(md5sum <<<"$path" | cut -c-32)
  inside exportfs -o "rw,sync,no_subtree_check,fsid=$fsid,$squash,anonuid=${anonymous%:*},anongid=${anonymous#*:}" "*:$path"
fi
