//! Python's `dict`: ordered, shared, and changed in place.

use std::cell::RefCell;
use std::rc::Rc;

use indexmap::{Equivalent, IndexMap};

use super::Value;

/// A clone is another name for the same mapping; [`Dict::copy`] makes a new one.
#[derive(Clone, Default)]
pub struct Dict(
    pub(super) Rc<RefCell<IndexMap<Value, Value>>>,
    KeyOrder,
    Option<Rc<Supplier>>,
);

/// Is given a mapping and the key that it lacks, or `None` if every key is wanted.
type Supplier = Box<dyn Fn(&Dict, Option<&str>)>;

/// Salt's `yaml` filter sorts a mapping's keys, unless the mapping was read from an SLS or pillar
/// file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum KeyOrder {
    #[default]
    Sorted,
    AsWritten,
}

impl Dict {
    /// The same mapping, to be dumped in this order.
    pub fn with_order(self, order: KeyOrder) -> Self {
        Self(self.0, order, self.2)
    }

    /// The same mapping, to which `supply` may add a key when it is first looked for.
    pub fn on_demand(self, supply: impl Fn(&Dict, Option<&str>) + 'static) -> Self {
        Self(self.0, self.1, Some(Rc::new(Box::new(supply))))
    }

    /// With every key that [`Self::on_demand`] can add.
    pub fn completed(&self) -> &Self {
        self.ask_for(None);
        self
    }

    /// False if there is nobody to ask.
    fn ask_for(&self, key: Option<&str>) -> bool {
        if let Some(supply) = &self.2 {
            supply(&Self(self.0.clone(), self.1, None), key);
        }
        self.2.is_some()
    }

    pub fn order(&self) -> KeyOrder {
        self.1
    }

    /// Looks up a text key without allocating.
    pub fn get(&self, key: &str) -> Option<Value> {
        let find = || self.0.borrow().get(&TextKey(key)).cloned();
        find().or_else(|| self.ask_for(Some(key)).then(find)?)
    }

    /// Looks up a key of any type.
    pub fn lookup(&self, key: &Value) -> Option<Value> {
        match key.as_str() {
            Some(text) => self.get(text),
            None => self.0.borrow().get(key).cloned(),
        }
    }

    /// Checks no limit: what a template stores goes through [`super::methods::store`].
    pub fn set(&self, key: impl Into<Value>, value: impl Into<Value>) {
        self.0.borrow_mut().insert(key.into(), value.into());
    }

    /// The other keys keep their order.
    pub fn remove(&self, key: &Value) -> Option<Value> {
        self.0.borrow_mut().shift_remove(key)
    }

    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    /// Of the keys that it holds so far.
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0 && self.2.is_none()
    }

    pub fn keys(&self) -> Vec<Value> {
        self.completed().0.borrow().keys().cloned().collect()
    }

    /// A snapshot, so the mapping may be changed while these are walked.
    pub fn entries(&self) -> Vec<(Value, Value)> {
        self.completed()
            .0
            .borrow()
            .iter()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// By key, even if the keys are of unlike types.
    pub fn sorted_entries(&self) -> Vec<(Value, Value)> {
        let mut entries = self.entries();
        entries.sort_by(|a, b| a.0.total_order(&b.0));
        entries
    }

    pub fn update(&self, other: &Dict) {
        // Taken before the borrow, as `other` may be this very mapping.
        let entries = other.entries();
        self.0.borrow_mut().extend(entries);
    }

    /// A new mapping that shares its values with this one.
    pub fn copy(&self) -> Dict {
        let copy: Self = self.entries().into_iter().collect();
        Self(copy.0, self.1, self.2.clone())
    }

    /// A new mapping that shares no list or mapping with this one.
    pub fn deep_copy(&self) -> Dict {
        let entries = self.entries().into_iter();
        let copy: Self = entries
            .map(|(key, value)| (key, value.deep_copy()))
            .collect();
        Self(copy.0, self.1, self.2.clone())
    }
}

impl<K: Into<Value>, V: Into<Value>> FromIterator<(K, V)> for Dict {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()));
        Self(
            Rc::new(RefCell::new(entries.collect())),
            KeyOrder::default(),
            None,
        )
    }
}

/// Hashes as a [`Value::Str`] of the same text does.
#[derive(Hash)]
struct TextKey<'a>(&'a str);

impl Equivalent<Value> for TextKey<'_> {
    fn equivalent(&self, key: &Value) -> bool {
        key.as_str() == Some(self.0)
    }
}
