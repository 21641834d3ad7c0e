//! Why a request got its outcome, or why something was not measured. Each is worded here, and nowhere else.

use std::time::Duration;

use crate::Number;
use crate::sentences::sentences;

sentences! {
    /// A `String` may hold a user's or a server's words, so redaction withholds it. Any other field is a number, a
    /// duration or another reason.
    #[derive(Default)]
    pub enum Reason {
        #[default]
        Unknown => "a request has no answer",
        Quoting { reason: Box<Reason>, words: String } => "{reason} ({words})",
        Withheld => "[withheld]",
        Both { first: Box<Reason>, second: Box<Reason> } => "{first}; {second}",

        // The text of a reply.
        NoText => "the reply holds no text",
        Repeats { unit: String, times: usize } => "{unit} repeats {times} times",
        RepeatsCounting { unit: String, times: usize } => "{unit} repeats {times} times, counting",
        SameWords => "the same words come round and round, spelt a little differently",
        NothingNew { length: usize, different: usize } =>
            "{length} words and signs in a row add nothing new: they are the same {different} again and again",
        Salad => "its words and signs follow each other as in no language",
        Scraps => "it has little but stray signs, blank lines and scraps of words",
        NoSpaces => "its words have no spaces between them",
        BrokenWords { count: usize, example: String } => "{count} of its words are broken, such as {example}",
        ReplacementCharacters { count: usize } => "{count} replacement characters, from bytes that are not text",
        ControlTokens { count: usize, example: String } => "{count} control tokens, such as {example}",
        UndecodedTokens => "its tokens were not decoded, and show marks such as Ġ or ▁ for spaces",
        UnjoinedTokens { count: usize } => "{count} of its tokens were not joined into words",
        PastEndMarker { marker: String } => "it runs on past the end marker {marker}",
        TemplateScrap { marker: String } => "it is a scrap of a chat template, from {marker} on",
        EmptyTurns { turns: usize } => "it ends in {turns} empty turns of a chat template",
        StrayFences { fences: usize } => "it ends in {fences} code fences that close nothing",
        PassageRepeats => "a passage repeats up to the token limit",
        EndsInARepeat => "it ends in a repeat, or has NaN as a log-probability",
        NanOutput => "the model's output is NaN",
        RandomTokens { mean_logprob: Number } =>
            "the model gives its own tokens a mean log-probability of {mean_logprob:.1}, as if it drew them at random",
        NonFiniteEmbedding => "an embedding holds NaN or infinity",
        ZeroEmbedding => "an embedding is all zero",
        ModelRefused => "the model refused to answer",
        HiddenThinking => "the model was still thinking, and the server does not show that",
        StillThinking { limit: u32, option: String } =>
            "the model was still thinking after {limit} tokens, and its content is empty; raise --max-tokens, or add \
             {option}",
        ForcedBySchema => "the reply reads well only because its schema forces it to",

        OnlyThinking => "the answer never left the thinking field, so the content is empty",
        EndlessThinking { limit: u32 } => "the model was still thinking after {limit} tokens, so the content is empty",
        LimitTooLow { limit: u32 } =>
            "the model is still thinking at the request's own limit of {limit} tokens, so the content is empty",
        LacksTheAnswer { expected: String } => "the reply lacks {expected}",
        CutAt { limit: u32 } => "it was cut at {limit} tokens",
        CutBeforeTheAnswer => "the reply was cut before the expected text, and a longer one could not be had",
        WordsCut { words: u64, counted: u64 } => "the prompt has {words} words, and the server counted {counted} tokens",
        FillsTheContext { tokens: u64 } => "the server cut the prompt to fit its context, and counted {tokens} tokens",
        NotTheRedCircle => "the image shows a red circle, and the model does not say so even when it is asked",
        NoEmbedding => "the answer holds no embedding",

        SeveralModels { names: String } => "name a model (--served-model, or model in [server]): {names}",

        // A comparison.
        DiffersFrom { reference: String } => "it differs from the reference, {reference}",
        UnsureAgainst { reference: String } => "it is unsure whether it differs from the reference, {reference}",
        DistanceOf { mean: Number, limit: Number } => "the mean distance is {mean:.3}, and the limit {limit:.3}",
        OutOfItsTime { seconds: u64 } => "it did not finish in the {seconds} s that the budget had for it; raise --budget",

        // How the exchange ended.
        Interrupted => "interrupted",
        HungUp => "vdiag hung up midway, on purpose",
        StoppedEarly => "vdiag stopped the reply early",
        ServerDown => "the server is down",
        ConnectionBroke => "the connection broke",
        NoFirstToken { limit: Duration } => "no token came within {limit:?}",
        ReplyTooSlow { limit: Duration } => "the reply did not end within {limit:?}",
        Endless => "the reply ran far past its token limit",
        NoFinalMessage => "the reply ended without its final message",
        NoChatReply { start: String } => "the answer is no chat reply: {start}",
        BrokenOff { finish_reason: String } => "the server ended the reply with {finish_reason:?}",
        Filtered => "the server's content filter stopped the reply",
        RepeatGuard => "Ollama's repeat guard ended the reply",
        RunnerErrorDropped => "this Ollama drops its runner's errors in mid-reply, so only its log has the cause",
        NotInTheLog => "the log does not have the end of this reply",
        RequestFailed => "the request failed",
        CommandTooSlow { limit: Duration } => "the command did not end within {limit:?}",
        CommandFailed { status: String } => "the command ended with {status}",
        CommandSilent => "the command printed no reply",
        MayBeNoReply => "what the program printed may be no reply",
        NanPrinted => "it prints NaN, and does not when it is traced",

        // What a server's error means.
        ServerFailed => "the server failed",
        RequestRefused => "the server refused the request",
        UnparsableReply => "the server could not parse its model's reply",
        WantsAKey => "the server wants another API key",
        RateLimited => "the server is limiting requests",
        ModelDoesNotLoad => "the model does not load",
        Overcounted => "the server counts far more tokens than an image of this size has",
        TooLong => "the request does not fit the context",
        TakesNoImages => "the model takes no images",
        NoSuchModel => "the server has no such model",
        NoChatApi => "the server has no chat API at this address",
        NoSuchRoute => "the server does not serve this kind of request",
        RequestTimedOut => "the request did not reach the server in time",
        Unavailable => "the server is not available",
        GatewayGaveUp => "a gateway gave up waiting",

        // A server that cannot be tested.
        NoServer { url: String } => "no server answers at {url}",
        NotReady { limit: Duration } => "the server was not ready within {limit:?}",
        FailedToLoad => "the server could not load its model",
        ServerExited { status: String } => "the server exited with {status}",
        AddressTaken { url: String } => "another server is at {url} already; use {{port}} for a free port",
        NoVision { model: String } => "{model} takes no images, so none was sent",
        SetTheKey => "set VDIAG_API_KEY",
        ResetWouldHelp => "with a reset command the check would go on",
        LeftBroken => "an earlier cell left the server broken, and there is no reset command",
        NotHealed => "an earlier cell broke the server, and it has not been healed",
        NoRecovery => "the server did not recover, so the rest was not sent",
        NoRecoveryFromSchema { option: String } =>
            "the server did not recover. Restart it, and add --option {option}=null",
        StaysBroken =>
            "it was not sent, since the server stays broken; restart it and resume, or give a --reset command",
        GoodImageFails { reason: Box<Reason> } =>
            "even a good image gets no healthy reply, so nothing was sent: {reason}. Restart the server, and give \
             --reset COMMAND so that vdiag can do that after a bad page",
        BeforeTheSuspect { reason: Box<Reason> } => "even before the suspect, {reason}",
        ForAnOrdinaryRequest { reason: Box<Reason> } => "even for an ordinary request, {reason}",
        OrdinaryRequestFailed => "an ordinary request failed, so the rest was not sent",
        NeedsAGpu { found: Box<Reason> } => "the vision encoder must run on a GPU, but {found}",
        NeedsTheCpu { found: Box<Reason> } => "the vision encoder must run on the CPU, but {found}",
        RanOnAGpu => "it ran on a GPU",
        RanOnTheCpu => "it ran on the CPU",
        RanSomewhere => "nothing shows where it ran",
        CachedImage =>
            "the image came from the server's prompt cache, so this is no new trial; a matrix with repeats starts the \
             server anew for each trial",
        CachedPrompt => "the prompt came from the server's cache, so this is no new trial",
        OcrModel =>
            "this seems to be an OCR model, and it finds no text in the image that vdiag drew; probe it with a page",
        SeesNoImages => "the model does not see images, so its replies would prove nothing",
        BlankPage => "the page is blank, and so is the reply",
        BrokenByAnother => "it failed at first, on a server that something else had broken",

        // What a check makes of a reply.
        CheckRestarts => "the check starts again",
        CheckUnfinished => "the check could not be finished",
        ImageNotSeen => "the image did not reach the model",
        SaysNoImage => "the model says that it has no image",
        SaysNoImageInline => "even inline, the model says that it has no image; run sees-image",
        NoSignOfTheImage => "neither the answer nor the count shows that the image arrived",
        RunSeesImage => "run sees-image",
        ImageNotCounted => "the image is missing from the prompt's count",
        FewImageTokens { tokens: u64 } => "the image adds {tokens} tokens",
        DroppedOrUncounted { tokens: u64 } =>
            "the image adds {tokens} tokens, so it is dropped or not counted; sees-image tells which",
        NoCounts => "the server gives no token counts",
        NoCountsNoColours => "the server does not count images, and the model does not name their colours",
        CountsIgnoreText => "the server's counts do not follow the text",
        LengthsGuessed => "without token counts, lengths are guessed from words, and a cut prompt cannot be seen",
        OtherCountPredicted { tokens: usize } => "{tokens} tokens were predicted",
        CheaperInASmallerFile { tokens: u64 } => "the same pixels cost {tokens} tokens in a smaller file",
        CheaperTogether { together: u64, apart: u64 } => "the images cost {together} tokens, and {apart} one by one",
        PromptCut { sent: u64, counted: u64 } => "about {sent} tokens were sent, and {counted} counted",
        WordsAddTooLittle { words: usize, tokens: u64 } => "{words} more words added {tokens} tokens",
        AtTheCut => "its count is the one that prompts are cut to",
        SaysTooLong => "it does not fit the context, and the server says so",
        ImageFillsTheBatch => "the image alone passes every usual batch",
        ContextTooSmall => "the context ends before the first edge of a batch; raise it",
        MayBeItsLimit { reason: Box<Reason> } => "{reason}, which may be its limit",
        Declines { what: String } => "the server declines {what}",
        TakesNoUrls => "the server takes no URLs",
        UrlNotAskedFor => "the server refused the URL without asking for it",
        CannotReachUrls => "the server is on another machine; give --serve-on an address of this one that it can reach",
        NeverFetched => "the image was never fetched",
        FailsOnUrl { way: String } => "the server fails on {way}",
        RightError => "the server gives an error, as it should",
        NoImageAtUrl => "there is no image at that URL",
        OtherColourThanPng => "it names another colour than it did for the PNG",
        OtherRequestsColour { colour: String } => "it names {colour}, the mark of another request",
        EarlierColour { colour: String } => "it names {colour}, the colour of the image before",
        EarlierAnswer => "it repeats an earlier answer",
        NoColour => "the answer names no colour",
        WrongColour => "it does not name this image's colour",
        WrongColourAlone => "even alone, the answer does not name this colour",
        NoColourOrShape => "it names neither the colour nor the shape",
        UnreliableColour => "the model cannot be relied on to name this colour",
        NeedsAnImage => "the model gives no answer without an image",
        NewWordsDoNotHelp => "a new prompt and size did not bring the right answer either",
        DoesNotRead => "the model does not read the colour's name either",
        DoesNotUnderstand => "even told the colour in words, the model does not name it",

        WrongKnownAnswer => "vdiag knows the answer, and this is not it",
        MayBeAWeakModel => "the answer is wrong, as that of a weak model may be",
        NoAnswerToJudge => "the answer is in another script, or was cut after the thinking",
        LostInTheFiller => "the model goes on with the filler or says nothing to it, as a weak one may",
        TemplateMarker { marker: String } => "the answer has the marker {marker} of a chat template",

        // A gap in a trace.
        AnsweredWellBut { gap: Box<Reason> } => "it was answered well, but {gap}",
        NoGraph => "no graph was seen",
        GraphCutOff => "a graph was not traced to its end",
        NoVisionGraph => "no vision graph ran, so its image was cached or dropped",
        GpuNotEmulated => "products that ran on a GPU were not emulated; run the server on the CPU alone",
        RepackedNotEmulated => "products with repacked weights were not emulated; start llama.cpp with --no-repack",
        PackedNotEmulated => "products with packed or quantized weights were not emulated",
        SlowUnderTheTracer { gigabytes: Number } =>
            "it was answered untraced, and ran out of time under the tracer, which had read {gigabytes:.1} GB by \
             then. Raise --timeout, or trace a smaller image",

        // What a tower predicts.
        Overflows { gemm: String, share: Number } => "{gemm} overflows f16, at {share:.3} of the ceiling",
        OverflowsClamped { gemm: String, share: Number } =>
            "{gemm} overflows f16 and is clamped to wrong values, at {share:.3} of the ceiling",
        OverflowsHarmlessly { gemm: String, share: Number } =>
            "{gemm} overflows f16 without spoiling the output, at {share:.3} of the ceiling",
        ComesClosest { gemm: String, share: Number } => "{gemm} comes closest, at {share:.3} of the ceiling",
        NonFiniteLane { lane: String, stage: String } => "the {lane} lane goes non-finite at {stage}",
        NonFiniteOutsideGemms => "the tower went non-finite outside its GEMMs",
        NoImageToPredict => "a tower cannot predict a request without an image",
        ImageNotDecoded => "a tower cannot predict an image that vdiag does not fetch or decode",
        NoNvidiaDriver => "no NVIDIA driver was found",
        OutOfMemory => "there is not enough free memory",

        // A file that cannot be read as an image.
        NotAnImage => "it is in no format that vdiag reads",
        DamagedFile => "the file is truncated or damaged",
        NeedsAPassword => "this PDF needs a password",
        TooLarge => "the file is too large",
        LinkToAFolder => "this is a link to a folder elsewhere, which is not followed; scan that too",
        BrokenLink => "this is a link that leads nowhere",
        UnreadableFolder { error: String } => "this folder cannot be read: {error}",
        EndedTwice { file: String } =>
            "the scan ended twice at this image, probably for lack of memory; to try again, delete {file} and resume",

        // The guard.
        NotUnpacked => "the reply cannot be unpacked",
        PathNotForwarded => "the path cannot be forwarded",
        ReplyTooLarge { mebibytes: usize } => "the reply is over {mebibytes} MiB",
        ServerSilent { limit: Duration } => "the server was silent for {limit:?}",
        ClientsGaveUp => "clients gave up on a silent server, and a good request failed too",
        FailsAfterAReset { reason: Box<Reason> } => "a good request fails ({reason}), even after a reset",
        FailsWithNoReset { reason: Box<Reason> } =>
            "a good request fails ({reason}), and the guard has no --reset command",
    }
}

impl Reason {
    /// With a server's or a library's own words after it.
    pub fn quoting(self, words: impl Into<String>) -> Self {
        Self::Quoting { reason: self.into(), words: words.into() }
    }

    pub fn and(self, second: Self) -> Self {
        Self::Both { first: self.into(), second: second.into() }
    }

    /// Whether it, or a reason that it is built on, passes `test`.
    pub fn has(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        match self {
            Self::Both { first, second } => first.has(test) || second.has(test),
            Self::Quoting { reason, .. }
            | Self::BeforeTheSuspect { reason }
            | Self::ForAnOrdinaryRequest { reason } => reason.has(test),
            _ => test(self),
        }
    }

    /// Whether a server's or a library's own words in it contain `phrase`, which is in lower case.
    pub fn quotes(&self, phrase: &str) -> bool {
        match self {
            Self::Other { text: words } | Self::Quoting { words, .. } => words.to_lowercase().contains(phrase),
            Self::Both { first, second } => first.quotes(phrase) || second.quotes(phrase),
            Self::BeforeTheSuspect { reason } | Self::ForAnOrdinaryRequest { reason } => reason.quotes(phrase),
            _ => false,
        }
    }
}
