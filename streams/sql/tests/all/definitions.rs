//! Stored definitions, and scripts that are submitted as one job.

use logmill_sql::{Catalog, compile, prepare_job};
use logmill_streams::runtime::JobCode;

const SOURCE: &str = "CREATE STREAM s (k TEXT, n INT);";

fn error(script: &str, replace: bool) -> String {
    prepare_job(script, "sums", replace, Catalog::default()).unwrap_err().to_string()
}

#[test]
fn a_bare_query_takes_the_jobs_name_and_what_exists_is_passed_over() {
    let script = format!("{SOURCE} SELECT k, sum(n) AS n FROM s GROUP BY k");
    let (before, job) = prepare_job(&script, "sums", false, Catalog::default()).unwrap();
    assert_eq!(
        (before[0].relation.name(), job.relation.name(), &job.inputs[..]),
        ("s", "sums", &["s".to_owned()][..])
    );
    assert_eq!(compile(&job.definition).unwrap().source_topics(), ["s"]);
    let catalog = Catalog::read([before[0].definition.as_str()]).unwrap();
    assert!(prepare_job(&script, "sums", false, catalog).unwrap().0.is_empty());
}

#[test]
fn a_jobs_script_must_end_with_the_job() {
    assert!(error("", false).contains("empty"));
    assert!(
        error(&format!("{SOURCE} CREATE STREAM other AS SELECT k FROM s"), false).contains("must end with")
    );
    assert!(
        error(&format!("{SOURCE} INSERT INTO s VALUES ('a', 1); SELECT k FROM s"), false)
            .contains("only CREATE")
    );
    assert!(error(&format!("{SOURCE} SELECT k FROM s"), true).contains("no SQL job sums"));
}

#[test]
fn a_definition_of_an_unknown_version_is_refused() {
    let (_, job) =
        prepare_job(&format!("{SOURCE} SELECT k FROM s"), "copy", false, Catalog::default()).unwrap();
    let newer = job.definition.replacen(r#""version":1"#, r#""version":2"#, 1);
    assert!(compile(&newer).unwrap_err().to_string().contains("has version 2"));
}

#[test]
fn a_definition_that_no_statement_could_have_made_is_refused() {
    let (_, job) =
        prepare_job(&format!("{SOURCE} SELECT k FROM s"), "copy", false, Catalog::default()).unwrap();
    let (own, input) = job.definition.split_at(job.definition.find(r#""inputs""#).unwrap());
    for (sound, unsound) in [
        (r#""time":null"#, r#""time":2"#),
        (r#""time":null"#, r#""time":0"#),
        (r#""key":null"#, r#""key":[2]"#),
        (r#""key":null"#, r#""key":[0,0]"#),
        (r#""stream""#, r#""table""#),
        (r#""json""#, r#""raw""#),
        (r#""grace":0"#, r#""grace":-1"#),
        (r#""latest""#, r#""global""#),
        (r#""int""#, r#"{"array":{"decimal":{"precision":5,"scale":99}}}"#),
    ] {
        let error = compile(&format!("{own}{}", input.replacen(sound, unsound, 1))).unwrap_err();
        assert!(error.to_string().contains("do not fit"), "{unsound}: {error}");
    }
}
