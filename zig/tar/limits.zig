//! What a shard may ask of us. Each limit is far above real use; docs/limits.md lists them.

/// Four times the longest path that Linux can open.
pub const name_bytes_max = 16 * 1024;

/// All header blocks of one member are held at once. Large ones carry extended attributes,
/// which Linux caps at 64 KiB each.
pub const header_bytes_max = 4 * 1024 * 1024;

/// Writers put at most three pax or long-name headers before a member.
pub const extension_count_max = 64;

/// A video stored as one member a frame reaches this after two hours.
pub const row_member_count_max = 256 * 1024;

/// Leaves room to add offsets and sizes without overflow.
pub const member_bytes_max = 1 << 60;
