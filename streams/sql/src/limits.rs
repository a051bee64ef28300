//! The stated limits. They keep a statement or a row from exhausting a node's stack or memory.

/// The longest script.
pub const MAX_SCRIPT_BYTES: usize = 1 << 20;
/// The most tokens in a statement, or in one row of an `INSERT`.
pub(crate) const MAX_TOKENS: usize = 10_000;
/// How deep brackets nest.
pub(crate) const MAX_BRACKETS: usize = 24;
/// How deep expressions, queries and types nest.
pub(crate) const MAX_DEPTH: usize = 64;
/// The most parts of an expression, once `BETWEEN` and the like are written out.
pub(crate) const MAX_EXPRESSION_PARTS: usize = 20_000;
/// The most steps of a plan, once `WITH` queries are written out.
pub(crate) const MAX_STEPS: usize = 100;
/// The most columns of a stream, table or result.
pub(crate) const MAX_COLUMNS: usize = 1000;
/// The longest name of a stream or table. It also names a store.
pub(crate) const MAX_NAME_BYTES: usize = 64;
/// The longest name of anything else. Each row that is written repeats its columns' names.
pub(crate) const MAX_WORD_BYTES: usize = 255;
/// The most memory of a computed row or array.
pub(crate) const MAX_ROW_BYTES: usize = 32 << 20;
/// The longest text that a function makes.
pub(crate) const MAX_TEXT_BYTES: usize = 8 << 20;
/// The most rows that `UNNEST` makes of one.
pub(crate) const MAX_UNNESTED_ROWS: usize = 1_000_000;
/// The largest N of a job's top-N.
pub(crate) const MAX_RANK: u64 = 1000;
/// The most windows that `hop` puts a row in.
pub(crate) const MAX_HOPS: i64 = 1000;
/// The largest compiled regular expression.
pub(crate) const MAX_REGEX_BYTES: usize = 2 << 20;
/// The most pairs of rows that a query's join tries, beyond one for each row.
pub(crate) const MAX_PAIRS: usize = 10_000_000;
/// What a query may hold in order to sort, group or join.
pub const MAX_QUERY_BYTES: usize = 64 << 20;
