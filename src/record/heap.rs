//! Tells glibc what to do with large blocks that are freed. Other allocators are left alone.

/// Left alone, glibc keeps the megabytes that sealing a part needs for a moment, and they fragment.
pub(super) fn give_back_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: plain integers, and the allocator takes its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10);
    }
}

/// For writing or reading one part after another, where each would otherwise get fresh pages.
pub(crate) fn keep_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: plain integers, and the allocator takes its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
    }
}
