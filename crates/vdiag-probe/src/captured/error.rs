/// What can be wrong with a captured request. The caller names the file.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("this is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error(
        "this JSON is no request: it needs the \"messages\" of a chat, the \"prompt\" of a completion, or the \"input\" of an \
         embedding or a response"
    )]
    NoMessages,
    #[error("this JSON is a reply and not a request; `vdiag classify` judges replies")]
    IsAReply,
    #[error(
        "image {0} of the request is neither base64 nor a URL; a log may have shortened it, or it is a file's name"
    )]
    NotBase64(usize),
    #[error("image {0} of the request: {1}")]
    Image(usize, vdiag_image::Error),
}
