//! Big-endian bit-field structures, each declared once as both a type and a description.

#![expect(
    clippy::indexing_slicing,
    reason = "`layouts!` asserts at compile time that each field lies in its structure"
)]

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::IdSpace;

/// A structure of the device's interface, held as its raw bytes.
pub trait Layout: FromBytes + IntoBytes + Immutable + KnownLayout + Copy + Default {
    /// The declared fields, for the trace and for checks against the kernel's headers.
    const DESCRIPTION: &'static Description;
    /// The size in bytes.
    const SIZE: usize = size_of::<Self>();

    /// Reads the structure from the front of `bytes`; bytes that are missing read as zero.
    fn from_prefix(bytes: &[u8]) -> Self {
        let mut layout = Self::default();
        let len = bytes.len().min(Self::SIZE);
        layout.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
        layout
    }

    /// The structure with ones in every declared field.
    fn all_declared() -> Self {
        let mut layout = Self::default();
        for field in Self::DESCRIPTION.fields {
            for bit in field.offset..field.offset + field.width {
                true.write(layout.as_mut_bytes(), bit, 1);
            }
        }
        layout
    }
}

/// What a [`Layout`] declares.
#[derive(Debug)]
pub struct Description {
    /// The kernel's name for the structure.
    pub name: &'static str,
    /// Its size in bits.
    pub bits: usize,
    /// The fields that this project uses.
    pub fields: &'static [Field],
}

/// One field of a [`Description`].
#[derive(Debug)]
pub struct Field {
    /// The field's name, which is the kernel's unless `member` is given.
    pub name: &'static str,
    /// The kernel's member that holds this field, where the kernel has no name for the field.
    pub member: Option<&'static str>,
    /// Bits from the most significant bit of the structure's first byte.
    pub offset: usize,
    /// The width in bits.
    pub width: usize,
    /// The fields inside this one, if it is a structure.
    pub nested: Option<&'static Description>,
    /// The kind of object that the field names, if it is an id.
    pub id_space: Option<IdSpace>,
}

impl Field {
    /// The field's value in its structure's `bytes`, if it is a number and lies within them.
    pub fn number(&self, bytes: &[u8]) -> Option<u64> {
        let fits = self.width <= 64 && self.offset + self.width <= bytes.len() * 8;
        (fits && self.nested.is_none()).then(|| u64::read(bytes, self.offset, self.width))
    }

    /// The whole bytes that the field covers in its structure's `bytes`.
    pub fn bytes<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(self.offset / 8..(self.offset + self.width).div_ceil(8))
    }

    /// Stores the low bits of `value` in a field of at most 64 bits that lies within `bytes`.
    pub fn store(&self, bytes: &mut [u8], value: u64) {
        if self.number(bytes).is_some() {
            value.write(bytes, self.offset, self.width);
        }
    }
}

/// What a field can hold.
pub trait Value: Sized {
    /// The description of a value that is itself a structure.
    const NESTED: Option<&'static Description> = None;
    /// The kind of object that a value names, if it is an id.
    const ID_SPACE: Option<IdSpace> = None;
    /// The widest field that the type holds without loss.
    const BITS: usize = size_of::<Self>() * 8;
    /// Reads `width` bits at bit `offset`.
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self;
    /// Writes the low `width` bits at bit `offset`.
    fn write(self, bytes: &mut [u8], offset: usize, width: usize);
}

/// The bytes that hold a field, and how far the field lies from their low end.
#[inline(always)]
fn window(len: usize, offset: usize, width: usize) -> (std::ops::Range<usize>, usize) {
    let (start, end) = (offset / 8, (offset + width).div_ceil(8));
    // One load takes four bytes, and three need two.
    let (start, end) = match end - start {
        3 if start % 4 == 1 => (start - 1, end),
        3 if end < len => (start, end + 1),
        _ => (start, end),
    };
    (start..end, end * 8 - offset - width)
}

impl Value for u64 {
    #[inline(always)]
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        let (range, shift) = window(bytes.len(), offset, width);
        let mut word = [0; 8];
        word[8 - range.len()..].copy_from_slice(&bytes[range]);
        (u64::from_be_bytes(word) >> shift) & (u64::MAX >> (64 - width))
    }

    #[inline(always)]
    fn write(self, bytes: &mut [u8], offset: usize, width: usize) {
        let (range, shift) = window(bytes.len(), offset, width);
        let mask = (u64::MAX >> (64 - width)) << shift;
        let old = u64::read(bytes, range.start * 8, range.len() * 8);
        let word = (old & !mask | (self << shift) & mask).to_be_bytes();
        bytes[range.clone()].copy_from_slice(&word[8 - range.len()..]);
    }
}

macro_rules! narrow_values {
    ($($int:ty),*) => {$(
        impl Value for $int {
            #[inline(always)]
            fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                // `layouts!` asserts that the field fits the type.
                az::wrapping_cast(u64::read(bytes, offset, width))
            }

            #[inline(always)]
            fn write(self, bytes: &mut [u8], offset: usize, width: usize) {
                u64::from(self).write(bytes, offset, width);
            }
        }
    )*};
}
narrow_values!(u8, u16, u32);

impl Value for bool {
    const BITS: usize = 1;

    #[inline(always)]
    fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
        u64::read(bytes, offset, width) != 0
    }

    #[inline(always)]
    fn write(self, bytes: &mut [u8], offset: usize, width: usize) {
        u64::from(self).write(bytes, offset, width);
    }
}

impl<const N: usize> Value for [u8; N] {
    #[inline(always)]
    fn read(bytes: &[u8], offset: usize, _: usize) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[offset / 8..][..N]);
        value
    }

    #[inline(always)]
    fn write(self, bytes: &mut [u8], offset: usize, _: usize) {
        bytes[offset / 8..][..N].copy_from_slice(&self);
    }
}

/// Declares structures as `Type = kernel_name[bits] { field: Type = bit offset, width; }`.
///
/// Each field gets `field()`, `set_field(value)` and `with_field(value)`.
macro_rules! layouts {
    ($(
        $(#[$doc:meta])*
        $name:ident = $kernel:ident[$bits:literal] {
            $($field:ident $(in $member:literal)?: $ty:ty = $offset:literal, $width:literal;)*
        }
    )*) => {
        pub(crate) const LAYOUTS: &[&$crate::Description] =
            &[$(<$name as $crate::Layout>::DESCRIPTION),*];
        $(
            $(#[$doc])*
            #[doc = concat!("\n\nThe kernel's `", stringify!($kernel), "`.")]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            #[repr(transparent)]
            pub struct $name(pub [u8; $bits / 8]);

            impl Default for $name {
                #[inline(always)]
                fn default() -> Self {
                    Self([0; _])
                }
            }

            impl $crate::Layout for $name {
                const DESCRIPTION: &'static $crate::Description = &$crate::Description {
                    name: stringify!($kernel),
                    bits: $bits,
                    fields: &[$({
                        let (offset, width) = ($offset, $width);
                        let most = <$ty as $crate::Value>::BITS;
                        assert!(width <= most && offset + width <= $bits);
                        // A number is read in one word, and anything else in whole bytes.
                        assert!(offset % 8 + width <= 64 || (offset % 8 == 0 && width == most));
                        $crate::Field {
                            name: stringify!($field),
                            member: $crate::layout::member!($($member)?),
                            offset,
                            width,
                            nested: <$ty as $crate::Value>::NESTED,
                            id_space: <$ty as $crate::Value>::ID_SPACE,
                        }
                    }),*],
                };
            }

            impl $crate::Value for $name {
                const NESTED: Option<&'static $crate::Description> =
                    Some(<Self as $crate::Layout>::DESCRIPTION);

                #[inline(always)]
                fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                    Self($crate::Value::read(bytes, offset, width))
                }

                #[inline(always)]
                fn write(self, bytes: &mut [u8], offset: usize, width: usize) {
                    $crate::Value::write(self.0, bytes, offset, width);
                }
            }

            pastey::paste! {
                // The names are the kernel's.
                #[allow(non_snake_case, clippy::len_without_is_empty)]
                impl $name {$(
                    #[inline(always)]
                    pub fn $field(&self) -> $ty {
                        $crate::Value::read(&self.0, $offset, $width)
                    }

                    #[inline(always)]
                    pub fn [<set_ $field>](&mut self, value: $ty) {
                        $crate::Value::write(value, &mut self.0, $offset, $width);
                    }

                    #[inline(always)]
                    #[must_use]
                    pub fn [<with_ $field>](mut self, value: $ty) -> Self {
                        self.[<set_ $field>](value);
                        self
                    }
                )*}
            }
        )*
    };
}

macro_rules! member {
    () => {
        None
    };
    ($member:literal) => {
        Some($member)
    };
}

/// Declares an integer newtype that a field can hold.
macro_rules! newtype {
    ($(#[$doc:meta])* $name:ident($int:ty) $(in $space:expr)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $crate::Value for $name {
            $(const ID_SPACE: Option<$crate::IdSpace> = Some($space);)?

            #[inline(always)]
            fn read(bytes: &[u8], offset: usize, width: usize) -> Self {
                Self($crate::Value::read(bytes, offset, width))
            }

            #[inline(always)]
            fn write(self, bytes: &mut [u8], offset: usize, width: usize) {
                $crate::Value::write(self.0, bytes, offset, width);
            }
        }
    };
}

/// Declares sets of named codes. The guest can send any value, so each is a newtype, not an enum.
macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident($int:ty) { $($code:ident = $value:literal,)* })*) => {$(
        $crate::layout::newtype!($(#[$doc])* $name($int));

        impl $name {
            $(pub const $code: Self = Self($value);)*

            /// Every code that has a name.
            pub const NAMED: &[(&str, Self)] = &[$((stringify!($code), Self::$code)),*];

            /// The code's name, if it has one.
            pub fn name(self) -> Option<&'static str> {
                Self::NAMED.iter().find(|(_, code)| *code == self).map(|(name, _)| *name)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#x}", self.0),
                }
            }
        }
    )*};
}

pub(crate) use {codes, layouts, member, newtype};
