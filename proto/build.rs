//! Generates the gRPC code from `protos/`, with no `protoc` to install.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost::Message;

/// Their `Debug` is in `src/secrets.rs`.
const WITH_SECRETS: [&str; 4] = ["LogInRequest", "LogInResponse", "CreateUserRequest", "AlterUserRequest"];

/// The client re-exports these, and they gain values.
const GROWING: [&str; 7] =
    ["ErrorCode", "ErrorPolicy", "GroupState", "JobState", "Operation", "ResourceKind", "TransactionState"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=protos");
    let mut files = fs::read_dir("protos/logmill/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>, std::io::Error>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();

    let descriptors = protox::compile(files, ["protos"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    GROWING
        .iter()
        .fold(tonic_prost_build::configure(), |builder, name| {
            builder.enum_attribute(format!(".logmill.v1.{name}"), "#[non_exhaustive]")
        })
        .bytes(".")
        .btree_map(".")
        .skip_debug(WITH_SECRETS.map(|name| format!(".logmill.v1.{name}")))
        .codec_path("crate::Codec")
        .compile_fds(descriptors)?;
    Ok(())
}
