//! What a shard's members have looked like lately, and so how best to read on.
//!
//! It plays through a scan that hops over large payloads, whatever the real scan does, and sees
//! how far each hop would get and how much it would have to read.

const Profile = @This();

/// About what the storage transfers in the time that one request costs: by default, a network file
/// system or an SSD. Below this stride it is quicker to read everything.
request_cost_bytes: u64 = 40 * 1024,
/// The scan wants every byte, whatever the members are like.
reads_all: bool = false,
hop_count: u64 = 0,
/// The usual distance from one hop to the next.
stride_bytes: u64 = 0,
/// The same, with large strides capped, so that it recovers quickly from one huge member.
near_stride_bytes: u64 = 0,
/// What a hop must read to reach the next large payload.
cluster_bytes: u64 = 0,
/// How far the scan has come since the latest hop.
since_hop_bytes: u64 = 0,

/// A hop reads at most this much, so a payload of this size ends it.
const cluster_bytes_max = 16 * 1024;

/// Notes a member that takes up `extent`, of which the scan needed the first `needed_bytes`.
pub fn observe(profile: *Profile, needed_bytes: u64, extent: u64) void {
    const cluster_bytes = profile.since_hop_bytes + needed_bytes;
    profile.since_hop_bytes += extent;
    if (profile.since_hop_bytes < cluster_bytes_max) return;

    const stride_bytes = profile.since_hop_bytes;
    profile.since_hop_bytes = 0;
    profile.hop_count += 1;
    const weight = @min(profile.hop_count, 8);
    profile.stride_bytes = blend(profile.stride_bytes, stride_bytes, weight);
    profile.near_stride_bytes = blend(profile.near_stride_bytes, @min(stride_bytes, 4 * profile.request_cost_bytes), weight);
    // Reading a page too many costs far less than reading again, so this falls only slowly.
    profile.cluster_bytes = @max(cluster_bytes, blend(profile.cluster_bytes, cluster_bytes, 8));
}

/// Until then, the profile is no ground for starting further reads.
pub fn isSettled(profile: *const Profile) bool {
    return profile.reads_all or profile.hop_count >= 3;
}

pub fn isDense(profile: *const Profile) bool {
    return profile.reads_all or (profile.isSettled() and profile.near_stride_bytes < profile.request_cost_bytes);
}

pub fn hopBytes(profile: *const Profile) u64 {
    return if (profile.isSettled()) profile.cluster_bytes else cluster_bytes_max;
}

fn blend(mean: u64, sample: u64, weight: u64) u64 {
    return mean - mean / weight + sample / weight;
}
