"""The words in URLs that are known to be no secret. All are in lower case."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TECHNICAL = _words("""
    access all amp api asp aspx audio auto av avc avi avif axis balanced bcs bin bmp cam camera
    cameras cams capture cgi ch chan channel channels chn chunklist clip control cover crop current
    dash default defaultprimary download ext extra false faststream feed fill flv fluent format
    frame frames full get gif hd hevc hi high hls htm html http id image images img index input
    isapi jpeg jpg large last latest live lo low m3u main mainstream manifest master max media
    medium mid min mjpeg mjpg mkv mobile mode monitor mov mp mpd mpeg multicast net no nph
    off on oneshot oneshotimage onvif orig original php pic picture play playback playlist png
    preview primary profile proxy raw real realmonitor rtp rtsp sd sdp second secondary shot single
    small smp snap snapshot still stream streaming streams stw sub substream tcp thumb thumbnail
    tmpfs track tracks true ts udp unicast vid video videofeed videoinput videostream view webcam
    webm webp yes zm zms
""")
"""What cameras and media servers call things. Even a stream key's place may hold these."""

ORDINARY = TECHNICAL | _words("""
    admin album albums app archive asset assets attachment attachments avatar avatars back backyard
    balcony basement batch blob bucket cache catalog cctv cdn clips coco commons content data
    dataset datasets day dcim dev dl doc docs door doorbell downloads drive driveway dvr east
    entrance event events export file files floor folder front gallery garage garden gate hall
    hallway home icon icons imgs indoor item items kitchen left living lobby local lot me north nvr
    object objects office outdoor page parking part patio photo photos pics pictures porch post
    posts product products pub public recording recordings refs resize resolve right room root run
    sample samples scl seq set side site sites snapshots south split src static storage store street
    test thumbnails thumbs tile tiles tmp train uc upload uploads user users val valid videos
    warehouse web west wiki wp www yard
""")

BEFORE_A_SECRET = _words("""
    access apikey auth bot capability code credentials fi fo hook hooks invite k key keys l link
    links otp pass passwd password pin private pw pwd s secret secrets secure services session sh
    share shared shares sharing sid sig signature signed t ticket token tokens trigger webhook
    webhooks
""")
"""The folder after one of these is taken for a secret, even if it is a number or a word."""

BEFORE_A_STREAM_KEY = _words("dash flv hls ingest live play publish rtmp stream streams whep")

PARAMETERS = _words("""
    action alt auto cam camera cameraid camid ch channel channelid chn cmd codec compression crop
    date dl download dpr ext fit fm fmt format fps frame frameid framerate h height id idx imageid
    imgid index itemid maxfps maxheight maxwidth mediaid mode monitor n num offset page photoid
    productid profile proto q quality raw res resize resolution rotate rotation scale size stream
    streamtype subtype sz transport transportmode type u unicast user username usr v ver version
    videocodec videoid w width x y z zoom
""")
"""Their value is shown if it is plain. They are written here without "_" and "-"."""

FILE_PARAMETERS = _words("f file filename image img name path photo source src uri url")
"""Their value is also shown if it names an image, with nothing in it to hide."""

FLAGS = _words("audio download enablesrtp live mp4 multicast raw tcp udp unicast video")
"""These may stand alone, in a query or as the fragment."""
