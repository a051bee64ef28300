use std::io::{Cursor, Read, Write};

use clap::Parser;

use super::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// Records as `key|value|timestamp`, then the notes, and the error if there was one.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    records: Vec<String>,
    notes: Notes,
    error: Option<String>,
}

fn options(flags: &str) -> Options {
    Flags::parse_from(["produce"].into_iter().chain(flags.split_whitespace())).options
}

fn read_source(source: Source, flags: &str) -> Outcome {
    let mut outcome = Outcome::default();
    let run = || {
        let mut reader = open(source, &options(flags), &mut outcome.notes)?;
        while let Some(record) = reader.next(&mut outcome.notes)? {
            let [key, value] =
                [record.key, record.value].map(|bytes| bytes.map_or("-".into(), String::from_utf8_lossy));
            let timestamp = record.timestamp.map_or(String::new(), |millis| format!("|{millis}"));
            outcome.records.push(format!("{key}|{value}{timestamp}"));
        }
        Ok::<_, InputError>(())
    };
    outcome.error = run().err().map(|error| error.to_string());
    outcome
}

/// Gives out a few bytes at a time, so that every boundary falls between two reads somewhere.
struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

/// Reads the input as a file and as a pipe, which must agree.
fn read(input: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_ref()).unwrap();
    let outcome = read_source(Source::open(file.path()).unwrap(), flags);
    let pipe = Trickle(Cursor::new(input.as_ref().to_vec()), 9);
    assert_eq!(read_source(Source::from_reader(pipe), flags), outcome);
    outcome
}

fn records(input: impl AsRef<[u8]>, flags: &str) -> Vec<String> {
    let outcome = read(input, flags);
    assert_eq!(outcome.error, None);
    outcome.records
}

#[track_caller]
fn assert_fails(input: impl AsRef<[u8]>, flags: &str, after_records: usize, expected: &str) {
    let outcome = read(input, flags);
    let error = outcome.error.expect("an error");
    assert!(error.contains(expected), "{error}");
    assert_eq!(outcome.records.len(), after_records, "{error}");
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn lines_keep_blank_lines_and_lose_only_their_ends() {
    assert_eq!(records("\u{feff}a\r\n\n b \nc\rd", ""), ["-|a", "-|", "-| b ", "-|c\rd"]);
    assert_eq!(records(utf16("\u{feff}é\r\nb\r\n", u16::to_le_bytes), ""), ["-|é", "-|b"]);
    assert!(records("", "").is_empty());
}

#[test]
fn lines_pass_invalid_utf8_through() {
    for input in [&b"a\xff\x92b\n"[..], b"\xef\xbb\xbfa\xff\x92b\n"] {
        let mut reader = open(Source::from_reader(input), &options(""), &mut Vec::new()).unwrap();
        assert_eq!(reader.next(&mut Vec::new()).unwrap().unwrap().value, Some(&b"a\xff\x92b"[..]));
    }
}

#[test]
fn lines_have_keys_and_tombstones() {
    let flags = "--key-separator :: --null-value NULL";
    assert_eq!(records("a::1::2\n\nb::NULL\n::\n", flags), ["a|1::2", "b|-", "|"]);
    assert_fails("a::1\nb\n", flags, 1, "line 2: the key separator \"::\" is not in \"b\"");
}

#[test]
fn a_line_may_outgrow_the_buffer_but_not_the_limit() {
    let long = "x".repeat(1 << 20);
    let outcome = read_source(Source::from_reader(Cursor::new(format!("a\n{long}\nb"))), "");
    assert_eq!(outcome.records, ["-|a".to_owned(), format!("-|{long}"), "-|b".to_owned()]);
    let endless = read_source(Source::from_reader(std::io::repeat(b'x')), "");
    assert!(endless.error.unwrap().starts_with("line 1: it is over 32 MiB"));
}

const JSONL: &str = "--format jsonl --key-field id --timestamp-field ts --delete-field gone";

#[test]
fn json_objects_are_found_however_they_are_laid_out() {
    let [one, two] = [r#"{"id":1,"ts":"2024-03-15T00:00:00Z","s":"}\""}"#, r#"{"id":"b","gone":true}"#];
    let expected = [format!("1|{one}|1710460800000"), "b|-".to_owned()];
    for input in [
        format!("{one}\n{two}\n"),
        format!("\u{feff}// export\r\n{one}\r\n  \r\n{two}"),
        format!("```json\n[{one},\r{two},]\n```\n"),
        format!("[\n  {}\n  ,{two}]", one.replace("\",\"", "\",\n    \"")),
    ] {
        assert_eq!(records(&input, JSONL), expected, "{input}");
    }
}

#[test]
fn json_fields_are_found_loosely_and_by_path() {
    assert_eq!(
        records(r#"{"User":{"ID":7.0}}"#, "--format jsonl --key-field user.id"),
        [r#"7|{"User":{"ID":7.0}}"#]
    );
}

#[test]
fn bad_json_is_named_by_line() {
    let good = "{\"id\":1,\"ts\":1710460800000}\r\n\r\n";
    for (bad, expected) in [
        ("{\"id\":2,}\n", "line 3: invalid JSON"),
        ("{\"id\":2\n{\"id\":3}\n", "line 3: invalid JSON"),
        ("{\"id\":\"2\n", "line 3: invalid JSON"),
        ("{\"id\":2\n3}\n", "line 3: invalid JSON"),
        ("hello\n", "line 3: \"hello\" is not a JSON object"),
        ("{\"ts\":1}\n", "line 3: the key field \"id\" is missing; the object has \"ts\""),
        ("{\"id\":2,\"ts\":\"soon\"}\n", "line 3: the timestamp field \"ts\" is \"soon\""),
        ("{\"id\":2,\"ts\":\"1950-01-01\"}\n", "before 1970"),
        ("{\"id\":2,\"ts\":\"03/04/2024\"}\n", "line 3: \"03/04/2024\" is ambiguous: pass --date-order"),
        ("{\"id\":2,\"ts\":1,\"gone\":\"maybe\"}\n", "must be true or false"),
        ("{\"id\":123456789012345678901234,\"ts\":1}\n", "too many digits"),
    ] {
        assert_fails(format!("{good}{bad}"), JSONL, 1, expected);
    }
}

const CSV: &str = "--format csv";
const CLEAN: &str =
    "id,city,amount,day\n007,Zürich,1234.5,2024-03-15\n12,\"Paris, FR\",-7,2024-03-04\n3,Oslo,,2024-12-01\n";

#[test]
fn a_clean_table() {
    assert_eq!(
        records(CLEAN, "--format csv --key-field ID --timestamp-field day"),
        [
            r#"007|{"id":"007","city":"Zürich","amount":1234.5,"day":"2024-03-15"}|1710460800000"#,
            r#"12|{"id":"12","city":"Paris, FR","amount":-7.0,"day":"2024-03-04"}|1709510400000"#,
            r#"3|{"id":"3","city":"Oslo","amount":null,"day":"2024-12-01"}|1733011200000"#,
        ]
    );
}

#[test]
fn untidy_tables_give_the_same_records() {
    let german = "ID;City;Amount;Day\n007;Zürich;1.234,50;15.03.2024\n12;Paris, FR;-7;04.03.2024\n3;Oslo;;01.12.2024\n";
    let variants = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        CLEAN.replace('\n', ",\n\n  \n").into_bytes(),
        CLEAN.replace(", ", ",").replace(',', ", ").into_bytes(),
        CLEAN.replace("\"Paris, FR\"", "~").replace(',', "\t").replace('~', "Paris, FR").into_bytes(),
        CLEAN.replace("Oslo,,", "Oslo,NA,").replace("1234.5", "\"1,234.5\"").into_bytes(),
        CLEAN
            .replace("2024-03-15", "3/15/2024")
            .replace("2024-03-04", "3/4/24")
            .replace("2024-12-01", "1 Dec 2024")
            .into_bytes(),
        CLEAN.replace("day\n", "day\n,,EUR,\n").into_bytes(),
        format!("Sales report,,,\n,,,\n{CLEAN},,,\n").into_bytes(),
        format!("Sales\nExported by,Ann\nDate,2024-12-02\n\n{CLEAN}").into_bytes(),
        format!("```csv\n{CLEAN}```\n").into_bytes(),
        format!("{CLEAN}Total,,1227.50,\n").into_bytes(),
        format!("sep=;\n{german}").into_bytes(),
        german.into(),
        encoding_rs::WINDOWS_1252.encode(german).0.into_owned(),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
    ];
    for flags in [CSV, "--format csv --key-field id --timestamp-field day"] {
        for variant in &variants {
            assert_eq!(
                records(variant, flags),
                records(CLEAN, flags),
                "{}",
                String::from_utf8_lossy(variant)
            );
        }
    }
}

#[test]
fn a_column_keeps_one_type_to_the_last_row() {
    let outcome = read(format!("n,ok\n{}about 5,TRUE\n", "1,false\n".repeat(500)), CSV);
    assert_eq!(outcome.records[0], r#"-|{"n":"1","ok":false}"#);
    assert_eq!(outcome.records[500], r#"-|{"n":"about 5","ok":true}"#);
    assert_eq!(outcome.notes, [r#"column "n" is sent as text, because line 502 has "about 5""#]);
}

#[test]
fn numbers_with_units_stay_text_with_a_note() {
    let outcome = read("price\n$5\n7 EUR\n", CSV);
    assert_eq!(outcome.records, [r#"-|{"price":"$5"}"#, r#"-|{"price":"7 EUR"}"#]);
    assert_eq!(outcome.notes, [r#"column "price" is sent as text, because line 2 has "$5""#]);
}

#[test]
fn codes_and_words_stay_text() {
    assert_eq!(
        records(
            "ip,version,country,userId\n192.168.100.200,10.11.12,NA,1\n",
            "--format csv --text-columns userid"
        ),
        [r#"-|{"ip":"192.168.100.200","version":"10.11.12","country":"NA","userId":"1"}"#]
    );
}

#[test]
fn headers_may_have_gaps_repeats_or_one_name() {
    assert_eq!(records(",a,A\n0,1,2\n", CSV), [r#"-|{"column_1":0,"a":1,"a_2":2}"#]);
    assert_eq!(records("a,,b\n0,1,2\n", CSV), [r#"-|{"a":0,"column_2":1,"b":2}"#]);
    assert_eq!(records("price\n1,5\n2,25\n", CSV), [r#"-|{"price":1.5}"#, r#"-|{"price":2.25}"#]);
    assert_eq!(records("x,1\n", "--format csv --columns k,v"), [r#"-|{"k":"x","v":1}"#]);
    assert!(records("a,b\n", CSV).is_empty());
    assert!(records("\n\n", CSV).is_empty());
}

#[test]
fn titles_and_units_are_told_from_headers_and_records() {
    assert_eq!(records("Report, March\n\nid,n\n1,2\n", CSV), [r#"-|{"id":1,"n":2}"#]);
    assert_eq!(records("t,w\ns,kg\n1,2\n", CSV), [r#"-|{"t":1,"w":2}"#]);
    assert_eq!(records("id,n\nabc,x\n1,2\n", CSV).len(), 2);
}

#[test]
fn quotes_hold_line_ends_and_quotes() {
    assert_eq!(
        records("a,b\r\n\"x\r\n\"\"y\"\"\",5\" disk\r\n\"Hi\" she said,\" z \"\r\n", CSV),
        [r#"-|{"a":"x\n\"y\"","b":"5\" disk"}"#, r#"-|{"a":"\"Hi\" she said","b":" z "}"#]
    );
}

#[test]
fn a_last_row_named_total_is_data_unless_it_adds_up() {
    assert_eq!(records("word,n\na,1\nb,2\ntotal,9\n", CSV).len(), 3);
    assert_eq!(records("word,n\na,1\nb,2\ntotal,3\n", CSV).len(), 2);
}

#[test]
fn ambiguity_is_an_error_that_an_option_settles() {
    let dates = "id,day\na,03/04/2024\n";
    assert_fails(
        dates,
        CSV,
        0,
        "line 2: in column \"day\", \"03/04/2024\" is ambiguous: pass --date-order dmy for 2024-04-03",
    );
    assert_eq!(records(dates, "--format csv --date-order mdy"), [r#"-|{"id":"a","day":"2024-03-04"}"#]);
    let numbers = "id;n\na;1.234\n";
    assert_fails(numbers, CSV, 0, "line 2: in column \"n\", \"1.234\" is ambiguous: pass --decimal");
    assert_eq!(records(numbers, "--format csv --decimal comma"), [r#"-|{"id":"a","n":1234}"#]);
    assert_eq!(records("n;price\n1.234;0,5\n", CSV), [r#"-|{"n":1234,"price":0.5}"#]);
}

#[test]
fn bad_rows_are_named_by_line() {
    assert_fails("a,b\n1,2\n\n3\n", CSV, 1, "line 4: the header has 2 cells and this row has 1");
    assert_fails("a,b\n\"x\ny\",2\n3,4,5\n", CSV, 1, "line 4: the header has 2 cells and this row has 3");
    assert_fails("a,b\n1,2\n3,\"4\n5,6\n", CSV, 1, "line 3: a cell opens with a quote that is not closed");
    assert_fails("a,b\n1,2\n,4\n", "--format csv --key-field a", 1, "line 3: the key field \"a\" is empty");
    assert_fails(
        "a,b\n1,2\n",
        "--format csv --key-field c",
        0,
        "--key-field names \"c\", but the columns are \"a\", \"b\"",
    );
    assert_fails("x,1\ny,2\n", CSV, 0, "line 1: no row looks like a header");
    assert_fails("PK\x03\x04", CSV, 0, "workbook");
}

#[test]
fn a_live_pipe_is_not_read_to_its_end_first() {
    let (pipe, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"k,n\na,1\n").unwrap();
    let mut reader = open(Source::from_reader(pipe), &options(CSV), &mut Vec::new()).unwrap();
    assert_eq!(reader.next(&mut Vec::new()).unwrap().unwrap().value, Some(&br#"{"k":"a","n":1}"#[..]));
    writer.write_all(b"b,many\n").unwrap();
    let error = reader.next(&mut Vec::new()).unwrap_err().to_string();
    assert!(error.starts_with("line 3: column \"n\" holds numbers"), "{error}");
}

#[test]
fn random_bytes_never_panic() {
    let pieces = [
        "\"", ",", ";", "\n", "\r", "{", "}", "\\", "1", "0", ".", "/", "-", "é", "a", " ", ":", "2024",
        "Mar", "T",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let input: String = (0..random.usize(..40)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        for flags in [CSV, "--format csv --timestamp-field a", "--format jsonl"] {
            for record in read_source(Source::from_reader(Cursor::new(input.clone())), flags).records {
                let json = record.split('|').nth(1).unwrap();
                assert!(serde_json::from_str::<serde_json::Value>(json).unwrap().is_object(), "{input:?}");
            }
        }
    }
}

#[test]
fn options_for_another_format_are_refused() {
    assert_eq!(
        options("--key-field id").check().unwrap_err(),
        "--key-field needs --format jsonl or --format csv"
    );
    assert_eq!(options(JSONL).check(), Ok(()));
}
