//! A pipe that waits for its answers.

use std::io::Write;
use std::os::fd::AsRawFd;

use heter_data::{Batch, Dataset, Options};

use crate::{features, try_read};

#[test]
fn each_line_is_given_before_the_next_is_sent() {
    for (header, lines) in [
        ("label,user,price\n", ["1,ann,2.5\n", "0,\"b,ob\",3\n", "1,cy,\n"]),
        ("", ["1\t7\n", "0\t8\n", "1\t9\n"]),
        ("", ["{\"label\":1,\"a\":2}\n", "{\"label\":0,\"b\":3}\n", "{\"label\":1}\n"]),
        ("", ["1 |u a\n", "-1 |i b\n", "1 |u c\n"]),
    ] {
        let (whole, schema) =
            try_read(format!("{header}{}", lines.concat()), &Options::new()).unwrap();
        let (from, mut to) = std::io::pipe().unwrap();
        let (answers, answered) = std::sync::mpsc::channel();
        let sender = std::thread::spawn(move || {
            // Each line is followed by half of the next.
            let text = lines.concat();
            let ends = [lines[0].len() + 2, lines[0].len() + lines[1].len() + 2, text.len()];
            to.write_all(header.as_bytes()).unwrap();
            for (start, end) in [0].into_iter().chain(ends).zip(ends) {
                to.write_all(&text.as_bytes()[start..end]).unwrap();
                answered.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
            }
        });
        let options = Options::new().labels(false).single_pass(true);
        let path = format!("/dev/fd/{}", from.as_raw_fd());
        let mut reader = Dataset::open_with([path], &schema, &options).unwrap().reader();
        let mut batch = Batch::default();
        while let Some(read) = reader.read_ready(&mut batch, 100).unwrap() {
            assert_eq!(read, 1);
            answers.send(()).unwrap();
        }
        sender.join().unwrap();
        assert_eq!(features(&batch), features(&whole));
    }
}
