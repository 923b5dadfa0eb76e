//! Reads struct offsets, function signatures and their ids from the kernel's description of its own types. aya parses
//! the same data, but copies all of it and does not show the members of a struct.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytemuck::pod_read_unaligned;

const MAGIC: u32 = 0xeb9f;
/// Anonymous members are searched this deep.
const DEPTH_LIMIT: u32 = 8;

const INT: u32 = 1;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const DECLARATION_TAG: u32 = 17;
const ENUM64: u32 = 19;

pub struct Btf<'a> {
    /// A module's types and strings are numbered on from the kernel's.
    base: Option<&'a Btf<'a>>,
    types: Vec<Type<'a>>,
    strings: &'a [u8],
    /// Into `types`, by kind and by the first byte of the name.
    index: BTreeMap<(u32, u8), Vec<usize>>,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    /// Of members or parameters.
    count: u32,
    /// The type that a qualifier, a typedef or a function refers to.
    target: u32,
    members: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8], base: Option<&'a Btf<'a>>) -> Result<Self> {
        let [magic, header, types_at, types_size, strings_at, strings_size]: [u32; 6] =
            pod_read_unaligned(bytes.get(..24).context("the BTF header is cut short")?);
        ensure!(magic & 0xffff == MAGIC, "this is not BTF");
        let section = |start: u32, size: u32| {
            let rest: Option<&[u8]> = bytes.get(header as usize + start as usize..);
            rest.and_then(|rest| rest.get(..size as usize)).context("a BTF section is cut short")
        };
        let mut rest: &[u8] = section(types_at, types_size)?;
        let mut types: Vec<Type<'a>> = Vec::new();
        while let Some(head) = rest.split_off(..12) {
            let [name, info, target]: [u32; 3] = pod_read_unaligned(head);
            let (kind, count): (u32, u32) = (info >> 24 & 0x1f, info & 0xffff);
            let size: u32 = match kind {
                INT | VARIABLE | DECLARATION_TAG => 4,
                ARRAY => 12,
                ENUM | PROTOTYPE => 8 * count,
                STRUCT | UNION | SECTION | ENUM64 => 12 * count,
                _ => 0,
            };
            let members: &[u8] = rest.split_off(..size as usize).context("a BTF type is cut short")?;
            types.push(Type { name, kind, count, target, members });
        }
        let mut btf: Self = Self { base, types, strings: section(strings_at, strings_size)?, index: BTreeMap::new() };
        for (index, item) in btf.types.iter().enumerate() {
            if matches!(item.kind, STRUCT | FUNCTION) {
                let first: u8 = initial(btf.text(item.name));
                btf.index.entry((item.kind, first)).or_default().push(index);
            }
        }
        Ok(btf)
    }

    /// The offset in bytes of `struct.member.member`.
    pub fn offset(&self, path: &str) -> Result<u32> {
        let walk = |outer: &Type<'a>| {
            let steps = path.split('.').skip(1);
            let found = steps.into_iter().try_fold((outer, 0), |(outer, offset): (&Type<'a>, u32), name| {
                let (inner, within): (&Type<'a>, u32) = self.member(outer, name, DEPTH_LIMIT)?;
                Some((inner, offset.checked_add(within)?))
            });
            found.map(|(_, offset)| offset)
        };
        // Two source files may each have a struct of this name.
        let name: &str = path.split('.').next().unwrap_or(path);
        self.named(STRUCT, name)
            .find_map(|(_, item)| walk(item))
            .with_context(|| format!("this kernel has no `{path}`"))
    }

    /// How many parameters a function has, if there is such a function.
    pub fn arity(&self, function: &str) -> Option<u32> {
        Some(self.by_id(self.named(FUNCTION, function).next()?.1.target)?.count)
    }

    /// The id by which a program attaches to this function.
    pub fn function(&self, name: &str) -> Option<u32> {
        self.named(FUNCTION, name).next().map(|(id, _)| id)
    }

    /// With their ids.
    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = (u32, &Type<'a>)> {
        let first: usize = self.base.map_or(0, |base| base.types.len()) + 1;
        let alike: &[usize] = self.index.get(&(kind, initial(name.as_bytes()))).map_or(&[], Vec::as_slice);
        let items = alike.iter().map(move |&index| ((first + index) as u32, &self.types[index]));
        items.filter(move |(_, item)| self.is_called(item.name, name))
    }

    fn member(&self, outer: &Type<'a>, name: &str, depth: u32) -> Option<(&Type<'a>, u32)> {
        let members: &[u8] = if matches!(outer.kind, STRUCT | UNION) { outer.members } else { &[] };
        members.chunks_exact(12).find_map(|member| {
            let [member_name, id, position]: [u32; 3] = pod_read_unaligned(member);
            // The top byte is a bit field's width.
            let (inner, offset): (&Type<'a>, u32) = (self.unqualified(id)?, (position & 0xff_ffff) / 8);
            if member_name != 0 {
                return self.is_called(member_name, name).then_some((inner, offset));
            }
            self.member(inner, name, depth.checked_sub(1)?).map(|(found, within)| (found, offset + within))
        })
    }

    fn unqualified(&self, id: u32) -> Option<&Type<'a>> {
        let chain = std::iter::successors(self.by_id(id), |item| self.by_id(item.target));
        chain.take(DEPTH_LIMIT as usize).find(|item| !matches!(item.kind, TYPEDEF | VOLATILE | CONST))
    }

    fn by_id(&self, id: u32) -> Option<&Type<'a>> {
        let index: usize = (id as usize).checked_sub(1)?;
        match self.base {
            Some(base) if index < base.types.len() => base.types.get(index),
            base => self.types.get(index - base.map_or(0, |base| base.types.len())),
        }
    }

    /// The strings from this offset on.
    fn text(&self, offset: u32) -> &'a [u8] {
        let rest: Option<&[u8]> = match self.base {
            Some(base) if (offset as usize) < base.strings.len() => base.strings.get(offset as usize..),
            base => self.strings.get(offset as usize - base.map_or(0, |base| base.strings.len())..),
        };
        rest.unwrap_or_default()
    }

    fn is_called(&self, offset: u32, name: &str) -> bool {
        self.text(offset).strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }
}

fn initial(name: &[u8]) -> u8 {
    name.first().copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; union { const struct inner b; }; }` with `struct inner { int a, c; }`, and `f(int, int)`.
    fn sample() -> Vec<u8> {
        let strings = b"\0outer\0inner\0a\0b\0c\0f\0";
        let (outer, inner, a, b, c, f) = (1, 7, 13, 15, 17, 19);
        let types = [
            &[0, INT << 24, 4, 32][..],
            &[inner, STRUCT << 24 | 2, 8, a, 1, 0, c, 1, 32],
            &[0, CONST << 24, 2],
            &[0, UNION << 24 | 1, 8, b, 3, 0],
            &[outer, STRUCT << 24 | 2, 16, a, 1, 0, 0, 4, 64],
            &[0, PROTOTYPE << 24 | 2, 0, 0, 1, 0, 1],
            &[f, FUNCTION << 24, 6],
        ]
        .concat();
        let size = 4 * types.len() as u32;
        let header = [MAGIC | 1 << 16, 24, 0, size, size, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn offsets_go_through_anonymous_members_and_qualifiers() {
        let bytes = sample();
        let btf = Btf::parse(&bytes, None).unwrap();
        assert_eq!(btf.offset("outer.a").unwrap(), 0);
        assert_eq!(btf.offset("outer.b.c").unwrap(), 12);
        assert_eq!(btf.offset("outer.c").unwrap_err().to_string(), "this kernel has no `outer.c`");
        assert_eq!((btf.arity("f"), btf.arity("outer")), (Some(2), None));
        assert_eq!((btf.function("f"), btf.function("ff")), (Some(7), None));
    }

    #[test]
    fn damaged_data_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..5000 {
            let mut bytes = sample();
            for _ in 0..3 {
                let index = random.usize(..bytes.len());
                bytes[index] = random.u8(..8) << random.u8(..6);
            }
            let offset =
                Btf::parse(&bytes, None).and_then(|btf| btf.arity("f").context("").and(btf.offset("outer.b.c")));
            refused += usize::from(offset.is_err());
        }
        assert!(refused > 1000, "{refused}");
    }
}
