//! Files as people and spreadsheets save them give the clean file's examples.

use heter_data::Options;

use crate::{
    assert_says, features, fixture, gzip, meaning, open, read, read_by, read_warned, try_read,
    utf16, zstd,
};

const CLEAN: &str = "label,user id,city,price
1,3,Zürich,2.5
0,12,Köln,10
0,3,São Paulo,1250.75
1,7,,0.125
0,12,Köln,
";

fn lines(edit: impl Fn(&str) -> String) -> String {
    CLEAN.lines().map(|line| edit(line) + "\n").collect()
}

fn cells(edit: impl Fn(&str) -> String) -> String {
    lines(|line| line.split(',').map(&edit).collect::<Vec<_>>().join(","))
}

#[track_caller]
fn check(variant: &[u8]) {
    let (clean, schema) = try_read(CLEAN, &Options::new()).unwrap();
    assert_eq!(clean.labels(), [1.0, 0.0, 0.0, 1.0, 0.0]);
    let (batch, detected) = try_read(variant, &Options::new()).unwrap();
    assert_eq!(batch, clean);
    assert_eq!((detected.format(), meaning(&detected)), (schema.format(), meaning(&schema)));
    assert_eq!(features(&read_by(&schema, variant).unwrap()), features(&clean));
}

macro_rules! variations {
    ($($name:ident: $variant:expr,)*) => {
        $(#[test]
        fn $name() {
            check($variant.as_ref());
        })*
    };
}

variations! {
    byte_order_mark: format!("\u{feff}{CLEAN}"),
    byte_order_mark_before_a_quote: format!("\u{feff}{}", cells(|cell| format!("\"{cell}\""))),
    crlf: CLEAN.replace('\n', "\r\n"),
    cr: CLEAN.replace('\n', "\r"),
    mixed_line_ends: CLEAN.replacen('\n', "\r\n", 2),
    no_last_newline: CLEAN.trim_end(),
    blank_lines: format!("\n\n{}", CLEAN.replace('\n', "\n\n  \n")),
    rows_of_separators: format!("{CLEAN},,,\n,,,\n"),
    utf16_little_endian: utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
    utf16_big_endian: utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
    decomposed_accents: CLEAN.replace('ü', "u\u{308}").replace('ã', "a\u{303}"),
    tabs: CLEAN.replace(',', "\t"),
    bars: CLEAN.replace(',', "|"),
    double_colons: CLEAN.replace(',', "::"),
    control_a: CLEAN.replace(',', "\u{1}"),
    header_as_a_comment: format!("# {CLEAN}"),
    semicolons: CLEAN.replace(',', ";"),
    semicolons_with_decimal_commas: CLEAN.replace(',', ";").replace('.', ","),
    thousands_points: CLEAN.replace(',', ";").replace('.', ",").replace("1250", "1.250"),
    thousands_commas: CLEAN.replace("1250.75", "\"1,250.75\""),
    quotes: cells(|cell| format!("\"{cell}\"")),
    spaces: cells(|cell| format!(" {cell}\u{a0} ")),
    spaces_around_quotes: cells(|cell| format!(" \"{cell}\" ")),
    header_case: CLEAN.replace("label,user id,city", "LABEL,User_ID,City"),
    title: format!("Clicks of May, by city\n\n{CLEAN}"),
    many_comments: "# exported; by a tool, at noon, in May, 2 times\n\n".repeat(200) + CLEAN,
    padded_title: format!("Clicks,,,\nRows,5,,\n,,,\n{CLEAN}"),
    separator_hint: format!("sep=,\n{CLEAN}"),
    group_names_above_the_header: format!("outcome,who,where,\n{CLEAN}"),
    empty_unnamed_columns: lines(|line| format!(",{line},,")),
    stray_note_in_an_unnamed_column: lines(|line| format!("{line},,")).replace("2.5,,", "2.5,,3.45"),
    separator_after_the_data_only: lines(|line| format!("{line},")).replace("price,", "price"),
    whole_numbers_with_a_point: CLEAN.replace("1,3,", "1.0,3.0,").replace(",12,", ",12.00,").replace(",10", ",10.0"),
    exponents: CLEAN.replace("2.5", "2.5E+00").replace(",12,", ",1.2e1,"),
    missing_number_as_a_word: CLEAN.replace("Köln,\n", "Köln,NaN\n"),
    signed_labels: CLEAN.replace("\n0,", "\n-1,").replace("\n1,", "\n+1,"),
    truth_labels: CLEAN.replace("\n0,", "\nFALSE,").replace("\n1,", "\ntrue,"),
    letter_labels: CLEAN.replace("\n0,", "\nf,").replace("\n1,", "\nY,"),
    column_order: lines(|line| line.rsplit(',').collect::<Vec<_>>().join(",")),
    repeated_header: CLEAN.replace("1,7,", "\u{feff}label,user id,city,price\n1,7,"),
    gzipped: gzip(CLEAN),
    gzip_members: [gzip(&CLEAN[..30]), gzip(&CLEAN[30..])].concat(),
    zstd_frames: [zstd(&CLEAN[..30]), zstd(&CLEAN[30..])].concat(),
    gzipped_utf16: gzip(utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes)),
}

#[test]
fn headerless_files_vary_too() {
    let clean = "1,3,a,2.5\n0,12,b,10\n0,3,c,7.75\n";
    for variant in [
        format!("Clicks\n{clean}"),
        clean.replace(',', ";").replace('.', ","),
        clean.replace(',', "  "),
        "  1   3 a  2.5\n  0  12 b   10 \n  0   3 c 7.75\n".into(),
        clean.replace(',', "::"),
        clean.replace('\n', ",,\n"),
        clean.replace(',', ",,"),
    ] {
        assert_eq!(read(&variant), read(clean), "{variant}");
    }
}

#[test]
fn numpys_default_form_is_read() {
    let saved = "# user label\n3.000000e+00 1.000000e+00\n1.200000e+01 0.000000e+00\n";
    let (clean, schema) = try_read("user,label\n3,1\n12,0\n", &Options::new()).unwrap();
    assert_eq!(read(saved), clean);
    assert_eq!(features(&read_by(&schema, saved).unwrap()), features(&clean));
}

#[test]
fn a_long_zstd_window_is_read() {
    let mut encoder = ::zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(28).unwrap();
    std::io::Write::write_all(&mut encoder, CLEAN.as_bytes()).unwrap();
    check(&encoder.finish().unwrap());
}

#[test]
fn passing_over_a_title_is_reported() {
    let (data, _folder) = open(format!("Clicks\n{CLEAN}"), None, &Options::new()).unwrap();
    assert!(matches!(data.warnings(), [only] if only.ends_with("a title line above the table")));
}

#[test]
fn utf16_characters_survive_every_buffer_boundary() {
    for shift in ["", "x"] {
        let text = format!("label,a{shift}\n{}", format!("1,{}\n", "😀".repeat(500)).repeat(80));
        assert!(read(utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)) == read(text));
    }
}

#[test]
fn other_encodings_are_named_and_never_guessed() {
    let named = |label: &str| Options::new().encoding(label.parse().unwrap());
    let latin1: Vec<_> = CLEAN.chars().map(|c| c as u8).collect();
    let gbk = b"label,city\n1,\xb1\xb1\xbe\xa9\n0,\xc9\xcf\xba\xa3\n".to_vec();
    for (content, label, clean, says) in [
        (latin1, "latin1", CLEAN, "data:2: the text is not UTF-8"),
        (gbk, "GBK", "label,city\n1,北京\n0,上海\n", "data:2: the text is not UTF-8"),
        (utf16(CLEAN, u16::to_le_bytes), "utf-16le", CLEAN, "data: "),
    ] {
        for skip in [false, true] {
            let unnamed = try_read(&content, &Options::new().skip_bad_lines(skip));
            assert_says(unnamed, &[says, "--encoding LABEL"]);
        }
        assert_eq!(try_read(&content, &named(label)).unwrap().0, read(clean));
        assert_eq!(try_read(format!("\u{feff}{clean}"), &named(label)).unwrap().0, read(clean));
    }
    assert_says(try_read(b"1,a\n0,\xff\n", &named("gbk")), &["data:2: the text is not GBK"]);
    assert_says("klingon".parse::<heter_data::Encoding>(), &["unknown encoding 'klingon'"]);
}

#[test]
fn quotes_that_do_not_enclose_a_cell_are_text() {
    let written = "label,a\n1,\"big\" screen\n0,27\" wide\n1,\"a\"b\"\n";
    let quoted = "label,a\n1,\"\"\"big\"\" screen\"\n0,\"27\"\" wide\"\n1,\"\"\"a\"\"b\"\"\"\n";
    assert_eq!(read(written), read(quoted));
}

#[test]
fn a_zip_of_one_file_is_that_file() {
    let mut zip = fixture("clicks.zip");
    assert!(read(&zip) == read(fixture("clicks.csv")));
    assert_says(try_read(fixture("two.zip"), &Options::new()), &["train.csv, test.csv", "unpack"]);
    assert_says(try_read(fixture("workbook.zip"), &Options::new()), &["Excel", "as CSV"]);
    let checksum = zip.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap() + 16;
    zip[checksum] ^= 1;
    assert_says(try_read(zip, &Options::new()), &["zip data is truncated or damaged"]);
}

#[test]
fn a_backslash_may_escape_a_quote() {
    let spark = r#"label,a,b
1,"27\" screen, black",x
0,"say \"hi\"",y
1,"C:\",z
"#;
    let usual = spark.replace(r#"7\""#, r#"7"""#).replace(r#"\"hi\""#, r#"""hi"""#);
    assert_eq!(read(spark), read(usual));
    assert_eq!(read(spark).keys()[4], read("label,a\n1,C:\\\n").keys()[0]);
}

#[test]
fn a_cell_of_many_lines_does_not_hide_the_delimiter() {
    let content = format!("label,a\n1,x\n0,\"{}\"\n0,y\n", "z\n".repeat(50));
    assert_eq!(read(content).labels(), [1.0, 0.0, 0.0]);
}

#[test]
fn comments_do_not_use_up_the_sample() {
    let clean = "label,a\n1,x\n0,y\n";
    assert_eq!(read("# about this data\n".repeat(5000) + clean), read(clean));
}

#[test]
fn stray_quotes_join_no_rows_unsaid() {
    let stray = "label,a\n1,\"hose\n0,x\n1,27\"\n0,\"y\n";
    let quoted = "label,a\n1,\"\"\"hose\"\n0,x\n1,27\"\n0,\"\"\"y\"\n";
    assert_eq!(read(stray.replace(',', "\t")), read(quoted));
    let (joined, said) = read_warned(stray.replace("\"y", "y"), None, Options::new());
    assert!(joined.len() == 2 && said.contains("data:2: quotes join lines"), "{said}");
}

#[test]
fn tabs_win_over_commas_and_any_delimiter_can_be_named() {
    let clean = read("1,5,\"3,1,2\"\n0,6,\"4,1,7\"\n");
    assert_eq!(read("1\t5\t3,1,2\n0\t6\t4,1,7\n"), clean);
    let content = "1^5^3,1,2\n0^6^4,1,7\n";
    let (batch, schema) =
        try_read(content, &Options::new().delimiter("^".parse().unwrap())).unwrap();
    assert_eq!(batch, clean);
    assert_eq!(features(&read_by(&schema, content).unwrap()), features(&clean));
    for name in ["\"", "", "þ", "ab"] {
        assert_says(name.parse::<heter_data::Delimiter>(), &["the delimiter is tab"]);
    }
}
