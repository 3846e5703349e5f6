"""Decides who holds the floor. Only this processor drafts, commits, pauses and ends replies.

At the first hint of silence a reply is drafted. It is committed once the silence is as long as the evidence
calls for, and dropped if the caller goes on. A voice during a reply first pauses it, which can be undone;
its words then either end the reply or let it resume.
"""

from __future__ import annotations

from dataclasses import dataclass

from rtvoice import frames as f
from rtvoice.audio import MIC_RATE, mic_samples
from rtvoice.config.schema import Config
from rtvoice.history import History
from rtvoice.pipeline import Processor
from rtvoice.text.language import language_for, plain_words
from rtvoice.text.patience import Patience, is_question
from rtvoice.text.phrases import PhraseList

_BLIP = mic_samples(0.15)  # a pause for a sound too short to count as a voice ends after this much quiet
_WORDLESS_PAUSE = mic_samples(1.3)  # the first interim transcript is often empty, so it lasts until the second
_SETTLED = mic_samples(1.2)  # time to take back "cancel my order"
_GOING_ON_SECS = 0.7  # a caller who speaks this early in a reply had not finished
_ANSWERING_SECS = 1.0  # a "yes" this close to the end of a question answers it
_TURN_COMPLETE_THRESHOLD = 0.5  # Pipecat's, on Smart Turn's probability


@dataclass
class _Turn:
    """The caller's, from the first voice until it is answered or set aside."""

    start: int
    voice_end: int | None = None  # None while there is a voice
    heard: f.Transcript | None = None
    opinion: float | None = None
    has_floor: bool = False
    broke_in: bool = False
    draft: int | None = None

    @property
    def text(self) -> str:
        return self.heard.text if self.heard else ""


@dataclass
class _Reply:
    """The bot's, once committed."""

    id: int
    voice_end: int | None  # of the turn that it answers, if that was spoken
    paused: bool = False
    settled: bool = False
    played_secs: float = 0
    remaining_secs: float | None = None


class Turns(Processor):
    role = "turns"

    def __init__(self, config: Config, history: History) -> None:
        language = language_for(config.language)
        self._config = config
        self._history = history
        self._endpointing_mode = config.endpointing_mode
        self._max_delay_secs = config.max_endpointing_delay_secs
        self._uses_backchannel_mark = not config.stt.ignore_eou_eob and config.endpointing_mode != "speech_timeout"
        self._patience = Patience(language, config.turn_taking.patience)
        self._backchannels = PhraseList(language, config.turn_taking.backchannel_phrases_path or ())
        self._stop_phrases = PhraseList(language, language.stop_phrases)
        self._turn: _Turn | None = None
        self._reply: _Reply | None = None
        self._is_keying = False  # spoken words wait for the run of keys, and are answered with it
        self._now = 0
        self._last_voiced = -_BLIP
        self._owed: str | None = None  # to be answered once the floor is free, unless the caller says something else
        self._tail_end = 0  # up to here, a hum still belongs to the reply that has just played

    def process(self, frame: f.Frame) -> f.Frame | None:
        turn, reply = self._turn, self._reply
        match frame:
            case f.VoiceActivity():
                self._now = frame.end
                self._last_voiced = frame.end if frame.voiced else self._last_voiced
            case f.VoiceStarted():
                self._go_on(frame.start)
            case f.VoiceStopped() if turn:
                turn.voice_end = frame.end
            case f.Transcript() if turn:
                self._hear(turn, frame)
            case f.TurnOpinion() if turn:
                turn.opinion = frame.finished
            case f.TypedText(answer=True):
                self._is_keying = False
                self._answer_text(frame)
            case f.KeyPressed():
                self._is_keying = True
                self._end_reply("interrupted")
            case f.Greeting() if not reply:
                self._owed = self._history.greeting
            case f.Announcement() if not turn and not reply:
                self._commit(announcement := self._draft(frame.text, "announcement"))
                if frame.hang_up:
                    self.push(f.LastReply(announcement))
            case f.PlaybackProgress() if reply:
                reply.played_secs, reply.remaining_secs = frame.played_secs, frame.remaining_secs
            case f.ReplyPlayed() if reply and reply.id == frame.reply:
                self._tail_end = self._now + mic_samples(self._config.turn_taking.bot_stop_delay)
                self._end_reply("played")
            case f.Reset() | f.CallEnded():
                self._end_reply("interrupted")
                self._close_turn()
                self.push(frame)  # again, behind the end of the reply, so that history is settled first
                return None
        self._commit_if_due()
        if self._owed is not None and not self._turn:
            self._commit(self._draft(self._owed, "prompted"), self._last_voiced if self._owed == "" else None)
        self._steer_reply()
        return frame

    def _go_on(self, start: int) -> None:
        self._drop_draft()
        turn = self._turn = self._turn or _Turn(start)
        if turn.has_floor and turn.voice_end is not None:
            self._patience.note_pause((start - turn.voice_end) / MIC_RATE)
        turn.voice_end = turn.opinion = None
        turn.heard = f.Transcript(turn.text, final=False)

    def _hear(self, turn: _Turn, heard: f.Transcript) -> None:
        unchanged = turn.draft and heard.final and heard.text == turn.text
        turn.heard, reply = heard, self._reply
        if unchanged:  # a streaming recogniser's end mark comes after its words
            return
        if self._is_aside(turn, heard):
            if heard.final:
                self._close_turn(set_aside=True)
            return
        if reply and not heard.final and len(plain_words(heard.text)) <= self._config.turn_taking.max_buffer_size:
            return  # too often a misheard noise
        if not turn.has_floor:
            self._take_floor(turn)
        self.push(f.UserWords(heard.text))
        if heard.final:
            self._drop_draft()
            if not (turn.broke_in and self._is_stop(heard.text)):
                turn.draft = self._draft(heard.text, "voice")

    def _take_floor(self, turn: _Turn) -> None:
        turn.has_floor, reply = True, self._reply
        self.push(f.UserStarted(turn.start))
        if reply and reply.voice_end is not None and reply.played_secs < _GOING_ON_SECS and not self._is_asking(reply):
            self._patience.note_pause((turn.start - reply.voice_end) / MIC_RATE)
            self._end_reply("retracted")
            self._owed = ""  # what history already holds, should these words come to nothing
        else:
            self._patience.new_turn()
            self._end_reply("interrupted")
        turn.broke_in = reply is not None

    def _is_aside(self, turn: _Turn, heard: f.Transcript) -> bool:
        """A noise, or a listener's "mm-hmm" in the middle of a reply."""
        reply = self._reply
        if reply is None:
            trailing = turn.start < self._tail_end and not is_question(self._history.last_reply)
            return self._backchannels.only_sounds(heard.text) if trailing else not plain_words(heard.text)
        if reply.played_secs == 0 and not self._history.awaits_tool_answer:
            return self._backchannels.only_sounds(heard.text)
        if self._is_asking(reply):
            return not plain_words(heard.text)
        return self._backchannels.matches(heard.text) or (heard.mark == "EOB" and self._uses_backchannel_mark)

    def _is_asking(self, reply: _Reply) -> bool:
        """Whether the reply has all but finished a question."""
        ending = reply.remaining_secs is not None and reply.remaining_secs < min(_ANSWERING_SECS, reply.played_secs * 2)
        return ending and is_question("".join(self._history.planned))

    def _is_stop(self, text: str) -> bool:
        return self._stop_phrases.matches(text) and not self._stop_phrases.only_sounds(text)

    def _commit_if_due(self) -> None:
        turn = self._turn
        if self._is_keying or not (turn and turn.heard and turn.heard.final and turn.voice_end is not None):
            return
        wait = self._get_endpointing_delay(turn, turn.heard)
        if self._now - turn.voice_end >= mic_samples(wait) and self._last_voiced < self._now:
            draft, turn.draft = turn.draft, None
            self._close_turn(turn.text)
            if draft:
                self._commit(draft, turn.voice_end)
            else:
                self.push(f.TypedText(turn.text, answer=False))  # "stop" asks for silence

    def _get_endpointing_delay(self, turn: _Turn, heard: f.Transcript) -> float:
        """The seconds of silence that end `turn`."""
        mode, max_delay = self._endpointing_mode, self._max_delay_secs
        if heard.mark == "EOU" and mode not in ("fixed", "speech_timeout") and not self._config.stt.ignore_eou_eob:
            return 0
        if mode == "adaptive":
            return min(max_delay, self._patience.wait_secs(turn.text, self._history.last_reply, turn.opinion))
        if mode == "smart_turn_v3" and turn.opinion is not None and turn.opinion > _TURN_COMPLETE_THRESHOLD:
            return self._config.vad.stop_secs
        return max_delay  # also when Smart Turn is unavailable, so that no pause is taken for the end of a turn

    def _steer_reply(self) -> None:
        turn, reply = self._turn, self._reply
        if reply is None:
            return
        if turn:
            pause = bool(plain_words(turn.text)) or self._now - turn.start < _WORDLESS_PAUSE
        else:
            pause = self._now - self._last_voiced < (_BLIP if reply.paused else 1)
        if pause != reply.paused:
            reply.paused = pause
            self.push(f.ReplyPaused(reply.id) if pause else f.ReplyResumed(reply.id))
        quiet = reply.voice_end is None or self._now - self._last_voiced >= _SETTLED
        if quiet and not (reply.settled or turn):
            reply.settled = True
            self.push(f.ReplySettled(reply.id))

    def _answer_text(self, typed: f.TypedText) -> None:
        turn, text = self._turn, typed.text
        self._end_reply("interrupted")
        if turn and turn.heard and turn.heard.final:  # spoken words that were still waiting for their answer
            text = f"{turn.text} {text}"
            self._close_turn(turn.text)
        elif turn and turn.has_floor:
            turn.has_floor = False  # the caller is still speaking, and takes the floor again with the next words
            self.push(f.UserStopped(""))
        self._commit(self._draft(text, "text", typed.speak))

    def _draft(self, text: str, origin: f.Origin, speak: bool = True) -> int:
        reply = f.new_id()
        self.push(f.ReplyDrafted(reply, text, origin, speak))
        return reply

    def _commit(self, reply: int, voice_end: int | None = None) -> None:
        self._reply, self._owed = _Reply(reply, voice_end), None
        self.push(f.ReplyCommitted(reply))

    def _end_reply(self, outcome: f.Outcome) -> None:
        if self._reply:
            self.push(f.ReplyEnded(self._reply.id, outcome))
            self._reply = None

    def _drop_draft(self) -> None:
        if self._turn and self._turn.draft:
            self.push(f.ReplyEnded(self._turn.draft, "dropped"))
            self._turn.draft = None

    def _close_turn(self, text: str = "", set_aside: bool = False) -> None:
        self._drop_draft()
        if self._turn and self._turn.has_floor:
            self.push(f.UserStopped(text))
        self._turn, self._owed = None, self._owed if set_aside else None
        self.push_upstream(f.TurnClosed(set_aside))
