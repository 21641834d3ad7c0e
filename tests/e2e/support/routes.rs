//! A mock server whose answers are a function of the path and the body.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub struct Routes {
    pub url: String,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Routes {
    /// Where `answer` gives null, the status is 404.
    pub fn serve(mut answer: impl FnMut(&str, &Value) -> Value + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let routes = Self { url: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = routes.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let Some((path, body)) = read(&stream) else { continue };
                let reply = answer(&path, &body);
                requests.lock().unwrap().push((path, body));
                let status = if reply.is_null() { "404 Not Found" } else { "200 OK" };
                let reply = format!("{reply}\n");
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{reply}",
                    reply.len()
                );
            }
        });
        routes
    }

    /// `answers` is an object with a field for each path.
    pub fn fixed(answers: Value) -> Self {
        Self::serve(move |path, _| answers[path].clone())
    }

    pub fn requests(&self) -> Vec<(String, Value)> {
        self.requests.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> Option<(String, Value)> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some((head.first()?.split(' ').nth(1)?.into(), serde_json::from_slice(&body).unwrap_or_default()))
}
