//! A first-in, first-out queue through a link that each item carries, so it never allocates.

/// `T` has a field `next: ?*T`. An item is in at most one queue.
pub fn Queue(comptime T: type) type {
    return struct {
        head: ?*T = null,
        tail: ?*T = null,

        pub fn push(queue: *@This(), item: *T) void {
            item.next = null;
            if (queue.tail) |tail| tail.next = item else queue.head = item;
            queue.tail = item;
        }

        pub fn pop(queue: *@This()) ?*T {
            const item = queue.head orelse return null;
            queue.head = item.next;
            if (queue.head == null) queue.tail = null;
            return item;
        }

        /// Leaves this queue empty.
        pub fn take(queue: *@This()) @This() {
            defer queue.* = .{};
            return queue.*;
        }

        pub fn isEmpty(queue: *const @This()) bool {
            return queue.head == null;
        }
    };
}
