//! `Debug` for the messages that carry passwords, proofs or tokens. `build.rs` keeps it from being derived.

use std::fmt;

use crate::v1::{AlterUserRequest, CreateUserRequest, LogInRequest, LogInResponse};

macro_rules! debug_only {
    ($($message:ident { $($field:ident),* })*) => {$(
        impl fmt::Debug for $message {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut shown = formatter.debug_struct(stringify!($message));
                shown$(.field(stringify!($field), &self.$field))*.finish_non_exhaustive()
            }
        }
    )*};
}

debug_only! {
    LogInRequest { mechanism }
    LogInResponse { lifetime_ms }
    CreateUserRequest { name, admin }
    AlterUserRequest { name, admin, grant, revoke, produce_bytes_per_second, fetch_bytes_per_second }
}
