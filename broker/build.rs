//! Generates the gRPC code that nodes use among themselves from `protos/`.

use std::{error::Error, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=protos");
    let mut files = fs::read_dir("protos")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .codec_path("logmill_proto::Codec")
        .compile_fds(protox::compile(files, ["protos"])?)?;
    Ok(())
}
