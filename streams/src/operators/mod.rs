//! The operators that keep state, each with the methods of the DSL that make it.

mod aggregate;
pub(crate) mod aggregator;
mod combiner;
mod stored_table;
pub(crate) mod windows {
    #[derive(Clone, Default)]
    pub(crate) struct WindowRules;
}
