//! Byte buffers that return to a per-thread pool, so that the steady state does not allocate them
//! and an idle stream holds none.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::{fmt, io, mem};

const CLASSES: [usize; 6] = [512, 2 << 10, 8 << 10, 32 << 10, 128 << 10, 512 << 10];
const MAX_BYTES_PER_CLASS: usize = 16 << 20;
const MAX_BUFFERS_PER_CLASS: usize = 1024;

struct FreeList {
    buffers: Vec<Vec<u8>>,
    /// The fewest that it has held since the last trim: so many were not needed.
    low_water: usize,
}

impl FreeList {
    const EMPTY: Self = Self {
        buffers: Vec::new(),
        low_water: 0,
    };
}

thread_local! {
    /// Its thread lives as long as the process. With a destructor, every use would first ask whether
    /// that has run.
    static POOL: ManuallyDrop<RefCell<[FreeList; CLASSES.len()]>> =
        const { ManuallyDrop::new(RefCell::new([FreeList::EMPTY; CLASSES.len()])) };
}

/// Frees the buffers that nobody has needed since the last call. Returns their total size.
pub(crate) fn trim_pool() -> usize {
    POOL.with(|lists| {
        let mut freed = 0;
        for (list, size) in lists.borrow_mut().iter_mut().zip(CLASSES) {
            freed += list.buffers.drain(..list.low_water).len() * size;
            list.low_water = list.buffers.len();
        }
        freed
    })
}

/// A growable buffer. The default one is empty and owns no memory.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Buf(Vec<u8>);

impl Buf {
    pub(crate) fn with_capacity(wanted: usize) -> Self {
        let Some(class) = CLASSES.iter().position(|size| wanted <= *size) else {
            return Self::allocate(wanted);
        };
        let pooled = POOL.with(|lists| {
            let list = &mut lists.borrow_mut()[class];
            let buffer = list.buffers.pop();
            list.low_water = list.low_water.min(list.buffers.len());
            buffer
        });
        pooled.map_or_else(|| Self::allocate(CLASSES[class]), Self)
    }

    #[cold]
    #[inline(never)]
    fn allocate(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        let mut buf = match bytes.len() {
            0 => Self::default(),
            length => Self::with_capacity(length),
        };
        buf.0.extend_from_slice(bytes);
        buf
    }

    #[inline]
    pub(crate) fn reserve(&mut self, more: usize) {
        if self.spare() < more {
            self.grow(more);
        }
    }

    fn grow(&mut self, more: usize) {
        if self.0.capacity() > CLASSES[CLASSES.len() - 1] {
            // The allocator moves large blocks without copying them.
            self.0.reserve(more);
        } else if self.is_empty() {
            *self = Self::with_capacity(more);
        } else {
            let mut larger = Self::with_capacity(self.len() + more);
            larger.0.extend_from_slice(self);
            *self = larger;
        }
    }

    pub(crate) fn spare(&self) -> usize {
        self.0.capacity() - self.len()
    }

    #[inline]
    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.0.extend_from_slice(bytes);
    }

    #[inline(always)]
    pub(crate) fn put_all(&mut self, parts: &[&[u8]]) {
        self.reserve(parts.iter().map(|part| part.len()).sum());
        for part in parts {
            self.0.extend_from_slice(part);
        }
    }

    /// Lends the memory to the kernel; [`Buf::from_vec`] takes it back.
    pub(crate) fn into_vec(mut self) -> Vec<u8> {
        mem::take(&mut self.0)
    }

    pub(crate) fn from_vec(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

/// Keeps a buffer for its next user if it has a class's size, and that class has room.
fn recycle(mut buffer: Vec<u8>) {
    let capacity = buffer.capacity();
    let Some(class) = CLASSES.iter().position(|size| capacity == *size) else {
        return;
    };
    buffer.clear();
    let left_over = POOL.with(|lists| {
        let buffers = &mut lists.borrow_mut()[class].buffers;
        if buffers.len() == buffers.capacity() {
            return Some(buffer);
        }
        buffers.push(buffer);
        None
    });
    if let Some(buffer) = left_over {
        keep_first(class, buffer);
    }
}

/// A list gets all its room with its first buffer, so one that is full has reached its bound.
#[cold]
#[inline(never)]
fn keep_first(class: usize, buffer: Vec<u8>) {
    POOL.with(|lists| {
        let buffers = &mut lists.borrow_mut()[class].buffers;
        if buffers.capacity() == 0 {
            buffers.reserve_exact(MAX_BUFFERS_PER_CLASS.min(MAX_BYTES_PER_CLASS / CLASSES[class]));
            buffers.push(buffer);
        }
    });
}

impl Clone for Buf {
    fn clone(&self) -> Self {
        Self::copy_of(self)
    }
}

impl Drop for Buf {
    #[inline]
    fn drop(&mut self) {
        if self.0.capacity() != 0 {
            recycle(mem::take(&mut self.0));
        }
    }
}

impl Deref for Buf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buf {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl io::Write for Buf {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes);
        Ok(bytes.len())
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        let length = parts.iter().map(|part| part.len()).sum();
        self.reserve(length);
        parts.iter().for_each(|part| self.put(part));
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Buf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Only the size: a buffer may hold a prompt.
        write!(f, "Buf({} bytes)", self.len())
    }
}

/// Bytes that have been received and not yet used. It owns no memory while it is empty.
#[derive(Debug, Default)]
pub(crate) struct Unread {
    buf: Buf,
    used: usize,
}

impl Unread {
    pub(crate) fn push(&mut self, more: Buf) {
        if self.is_empty() {
            *self = Self { buf: more, used: 0 };
            return;
        }
        if self.used > 0 {
            self.buf = Buf::copy_of(self);
            self.used = 0;
        }
        self.buf.put(&more);
    }

    pub(crate) fn consume(&mut self, count: usize) {
        self.used += count;
        if self.used >= self.buf.len() {
            *self = Self::default();
        }
    }

    /// Removes up to `count` bytes, without copying them where that is possible.
    pub(crate) fn take(&mut self, count: usize) -> Buf {
        // What is left moves to the front, unless a smaller buffer would hold it.
        if count >= self.len() && (self.used == 0 || self.len() > self.buf.0.capacity() / 4) {
            self.buf.0.drain(..mem::take(&mut self.used));
            return mem::take(&mut self.buf);
        }
        let taken = Buf::copy_of(&self[..count.min(self.len())]);
        self.consume(taken.len());
        taken
    }
}

impl Deref for Unread {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buf[self.used..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_reused_and_freed_once_it_has_lain_idle() {
        let first = Buf::copy_of(b"secret");
        let address = first.as_ptr();
        drop(first);
        let second = Buf::with_capacity(1);
        assert_eq!((second.as_ptr(), second.len()), (address, 0));
        drop(second);
        assert_eq!((trim_pool(), trim_pool(), trim_pool()), (0, CLASSES[0], 0));
    }

    #[test]
    fn a_class_keeps_no_more_than_its_bound() {
        for (size, kept) in [(512, 512 << 10), (512 << 10, 16 << 20)] {
            drop(Vec::from_iter((0..1100).map(|_| Buf::with_capacity(size))));
            assert_eq!((trim_pool(), trim_pool()), (0, kept));
        }
    }

    #[test]
    fn unread_bytes_keep_their_order() {
        let mut unread = Unread::default();
        unread.push(Buf::copy_of(b"abc"));
        unread.consume(1);
        unread.push(Buf::copy_of(b"de"));
        assert_eq!(&*unread.take(3), b"bcd");
        assert_eq!(&*unread.take(9), b"e");
        assert!(unread.is_empty());
    }
}
