//! `logmill user` and `logmill acl`.

mod acl;
mod user;

pub(crate) use self::{acl::Acl, user::User};
