//! The topologies of the stock binary. Each takes the parameters `input` and `output`.

use crate::{BoxError, JobBuilder, Params, Word, words};

/// `wordcount`: counts the [`words`] of each line in the store `counts`. Invalid UTF-8 separates words.
pub fn word_count(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    job.stream::<(), Option<String>>(params.require("input")?)
        .flat_map_values(|line| words(line.unwrap_or_default()))
        .group_by(|_, word| word.clone())
        .count("counts")
        .to_stream()
        .to(params.require("output")?);
    Ok(())
}

/// `sum-by-key`: adds up decimal integers in the store `sums`. Records with a null key or value are left out.
pub fn sum_by_key(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    job.stream::<Option<Word>, Option<Word>>(params.require("input")?)
        .filter(|key, _| key.is_some())
        .try_flat_map_values(|text| text.as_ref().map(integer).transpose())
        .group_by_key()
        .sum("sums", |&value| value)
        .to_stream()
        .to(params.require("output")?);
    Ok(())
}

fn integer(text: &Word) -> Result<i64, String> {
    text.as_str().trim().parse().map_err(|_| {
        let shown: String = text.as_str().chars().take(40).collect();
        format!("the value {shown:?} is not a 64-bit decimal integer")
    })
}

/// `copy`: copies keys, values, headers and timestamps. If both topics have as many partitions, each record
/// keeps its partition; if not, it is placed by its key.
pub fn copy(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    let (input, output) = (params.require("input")?, params.require("output")?);
    if input == output {
        return Err(format!("copying topic {input:?} to itself would never end; name another output").into());
    }
    job.stream::<Option<Vec<u8>>, Option<Vec<u8>>>(input).to_same_partition(output);
    Ok(())
}
