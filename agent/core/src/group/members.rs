//! A group's members, shared between copies of the group until one of them changes a member.
//! The controller holds the last read, the read in hand and what it foresees, which mostly agree.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Member;

/// Used like a `Vec<Member>`.
#[derive(Clone, Debug, Default)]
pub struct Members(Arc<Vec<Member>>);

impl Deref for Members {
    type Target = Vec<Member>;

    fn deref(&self) -> &Vec<Member> {
        &self.0
    }
}

impl DerefMut for Members {
    fn deref_mut(&mut self) -> &mut Vec<Member> {
        Arc::make_mut(&mut self.0)
    }
}

impl From<Vec<Member>> for Members {
    fn from(mut members: Vec<Member>) -> Self {
        members.shrink_to_fit();
        Self(Arc::new(members))
    }
}

impl FromIterator<Member> for Members {
    fn from_iter<I: IntoIterator<Item = Member>>(members: I) -> Self {
        Vec::from_iter(members).into()
    }
}

impl<'a> IntoIterator for &'a Members {
    type Item = &'a Member;
    type IntoIter = std::slice::Iter<'a, Member>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a> IntoIterator for &'a mut Members {
    type Item = &'a mut Member;
    type IntoIter = std::slice::IterMut<'a, Member>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}
