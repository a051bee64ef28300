//! The HTTP listener, through raw sockets. What the console does with it is tested in `interop/console`.

mod access;
mod limits;
mod records;
mod sites;
mod tables;
mod wire;
