//! Each fault in words.

use vdiag_record::diagnosis::Cause;
use vdiag_record::{FaultId, ModelPart};

struct Wording {
    /// As it follows "The cause is". `None` for a fault that is only named there.
    cause: Option<&'static str>,
    /// What a redacted result has in place of a check's own finding.
    finding: &'static str,
}

fn wording(fault: FaultId) -> Wording {
    use FaultId::*;
    const UNEXPLAINED: &str = "A request failed.";
    const SEVERAL: Option<&str> = Some("several images in one request");
    const LOAD: Option<&str> = Some("requests that run at the same time");
    const UNSEEN: Option<&str> = Some("an image that does not reach the model");

    let (cause, finding) = match fault {
        F16Overflow | F16Input | F16Sums | F16Stored | F16BlockSums | F16CacheSums | F16Attention => {
            (Some("an f16 overflow"), UNEXPLAINED)
        }
        NonFinite | NonFiniteAttention => (Some("NaN or infinity"), UNEXPLAINED),
        WrongKernel | WrongAttention | WrongFusion => (Some("a kernel that computes wrong numbers"), UNEXPLAINED),
        BadWeight => (Some("a damaged weight"), UNEXPLAINED),
        BadUpdate => (Some("a weight that the program has made NaN or infinite"), UNEXPLAINED),
        FailsOnlyUntraced => (Some("a fused kernel or another optimisation that tracing turns off"), UNEXPLAINED),
        EveryImage | FiniteEveryImage => (Some("in the image path"), UNEXPLAINED),
        Setting => (Some("a setting"), UNEXPLAINED),
        UnlikeTheOriginal => (Some("a model that is not as the original checkpoint"), UNEXPLAINED),
        DamagedFile => (Some("a damaged file of weights"), UNEXPLAINED),
        TooLong => (Some("a context that is too small for the request"), UNEXPLAINED),
        Tokenizer => (Some("the tokenizer, which leaves its tokens undecoded"), UNEXPLAINED),
        MissedEnd => (Some("an end token that the server misses"), UNEXPLAINED),
        LimitTooLow => (Some("the request's token limit, which the thinking uses up"), UNEXPLAINED),
        NoAnswer => (Some("thinking that leaves no answer"), UNEXPLAINED),
        Attachment => (Some("a part of the request that is neither text nor an image"), UNEXPLAINED),
        Route => (Some("the route that the request is sent to"), UNEXPLAINED),
        Tools => (Some("the request's tools"), "A plain question is answered, and with tools it fails."),
        History => {
            (Some("the request's other messages"), "A plain question is answered, and after earlier messages it fails.")
        }
        Template => {
            (Some("a chat template that is not the model's own"), "Several answers have a marker of a chat template.")
        }
        ExchangedColours => (
            Some("colours that are exchanged on their way to the model"),
            "The model calls colours by each other's names, at two sizes alike.",
        ),
        LostColours => (
            Some("colours that are lost on their way to the model"),
            "The model names shapes, and calls them all black or grey.",
        ),
        LostRegion => (
            Some("a part of the image that does not reach the model"),
            "The model reads words at one edge of a large image, and not at the other.",
        ),
        WrongAtLength => {
            (Some("the prompt's length"), "The model finds a word in a short prompt, and nowhere in a long one.")
        }
        WrongWhenLarge => (
            Some("the image's size"),
            "The model reads words in a small image, and not in the same picture when it is large.",
        ),
        WrongAnswer => (None, "The model got none of vdiag's questions right."),
        LanguageModel => (Some("in the language model"), UNEXPLAINED),
        Poisoned => (Some("an earlier request, which poisoned the server"), UNEXPLAINED),
        Schema => (Some("the request's schema"), "A plain question is answered, and with a schema it fails."),
        RequestText => (Some("the request's text or options"), UNEXPLAINED),
        FailsUnderLoad => (LOAD, UNEXPLAINED),
        ComesAndGoes => (None, "The same request both passes and fails."),
        Blind => (
            Some("a vision encoder that gives the model nothing useful"),
            "The images are counted, and the model names nothing in them.",
        ),
        CountFollowsBytes => {
            (Some("a server that counts an image's base64 as text"), "The server counts an image's base64 as text.")
        }
        CutPrompt => {
            (Some("a prompt that the server cuts to fit its context"), "The server cuts prompts, and does not say so.")
        }
        DroppedImage | DroppedUnderLoad => (UNSEEN, "The server drops an image, and answers all the same."),
        FailsAtLength => (Some("the prompt's length"), "A request fails at one length of its prompt."),
        FailsAtSize | FailsWhenLarge => (Some("the image's size"), "An image fails at one size."),
        FailsWithSeveral => (SEVERAL, "Each image passes alone, and a request with several fails."),
        FormatFails => (Some("the image's file format"), "The image fails in one format."),
        IgnoredImage => (UNSEEN, "The server takes images, and the model does not see them."),
        InventedImage => (None, "The model described an image that the server never fetched."),
        LeakedImage => (LOAD, "An answer named another request's image."),
        LostImage => (SEVERAL, "Among several images, the model says that it has none."),
        MergedImages => {
            (SEVERAL, "Several images in one request cost less than they do one by one, so one is dropped or merged.")
        }
        OvercountedImage => (None, "The server counts more tokens for an image than the model makes."),
        ReplyLoop => (Some("a loop in the reply"), "A long reply begins to loop."),
        ShrunkImage => (None, "The server shrinks images, and does not say so."),
        StaleImage => (Some("a stale cache"), "Answers were about an earlier image, so a cache is stale."),
        UrlFails => (None, "The server fails on a URL."),
        UrlIgnored => (None, "The server accepts a URL, and the model does not get its image."),
        Garbage | FiniteGarbage | Broken | Crash | Differs | Empty | Gibberish | GlyphRun | Hang | Loop
        | Miscounted | Rejected | Truncated | WrongImage => (None, UNEXPLAINED),
    };
    Wording { cause, finding }
}

pub(crate) fn meaning_of(fault: FaultId) -> &'static str {
    wording(fault).finding
}

/// As it follows "The cause is".
pub(crate) fn name_of(cause: &Cause) -> String {
    let Some(name) = wording(cause.kind).cause else { return format!("the fault {}", cause.kind) };
    let place = match cause.part {
        _ if !matches!(cause.kind, FaultId::F16Overflow | FaultId::NonFinite | FaultId::BadWeight) => "",
        Some(ModelPart::Vision) => " in the vision encoder",
        Some(ModelPart::Audio) => " in the audio encoder",
        Some(ModelPart::Language) => " in the language model",
        None => "",
    };
    format!("{name}{place}")
}
