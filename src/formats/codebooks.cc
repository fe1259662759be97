// The codebooks' contents are constants of the GGUF format, chosen by llama.cpp's authors (MIT licence). The values
// here are those of its gguf package, which tests/test_formats.py compares them with.

#include "formats/codebooks.h"

#include <stdexcept>
#include <string_view>

namespace plimsoll {
namespace {

/// Read as numbers in base `kLevels`, first weight lowest, a codebook's entries ascend. So it is enough to say how many
/// numbers are skipped before each: "a" to "z" are 0 to 25, and each "." adds 26.
template <int kEntries, int kLevels, int kWeights>
consteval Codebook<kEntries> decode_gaps(std::string_view gaps) {
  Codebook<kEntries> codebook{};
  int count = 0;
  int number = 0;
  for (const char gap : gaps) {
    number += gap == '.' ? 26 : gap - 'a';
    if (gap == '.') continue;
    for (int weight = 0, rest = number; weight < kWeights; ++weight, rest /= kLevels) {
      codebook.entries[count] |= static_cast<uint32_t>(rest % kLevels) << kCodebookNibbles[weight];
    }
    ++count;
    ++number;
  }
  if (count != kEntries) throw std::logic_error("a codebook lacks entries");
  return codebook;
}

}  // namespace

constinit const Codebook<2048> kIq1Codebook = decode_gaps<2048, 3, 8>(
    "abbbbbcebdbefbbhebdbeebdbdafbbbaefdbdbdbbbagfbbhebdbeebdbeffedbbdbbccbbdbkbbhfffddaofffbaahbbhbddaabaabbbbbbbicb"
    "bbbaabndlbfbbbcadbffbdkbdbeebdbefdhebdbeebdbefbdeafhacfbdlbbbfebdbeebdbeffccebbbbeebdbjabdeafbfdbdbaclbbecfbbbbb"
    "bbdbdfdaaaaaabbdhhbfbpbbheebdbbbdbhfbbhfdbeabacdecaabbbaabdbbfdbcabaabbacdbdbbaabbbbbbbbaaeaaaababbaabbbaabbaaba"
    "abaabbfbaahaabbddbaabbbcaaacbabaafccbhdldhfbbbbdbbaabbbffbjnbbdbcgaabdbaabaaddhcabbddbiggbgbbbbbbddbffdcjbdbeebb"
    "bbeffccebdbeebbbbefbdfgadfbbbbaaheebffebbcebdbefdbffebbcebdbehbbfhaabdbbbfhfbdcclfffbdbdbacdbbjbcabbbbbbfebeffff"
    "eafebdhjbdbeebdbefbjebdbjbdbhcbdfjbdbfbbbfeebeaebdbjbdbefdbfebdbeebdbefdhldbbbbbbpdcddabbbdbaabbdbfbbbbaabaebbbb"
    "bdbbeaakfbbhfjbdddiejflcifbbbbaaeabbbbdbbbbeafcabdbbaabbddbbaabbabaaaacbaabdaabdbaabaebbbcceabbbbdbbbbcaababdbbd"
    "cddafbbhfcdegebdbdbbbffbbbffcacacabdbbdddbaaaabbbbacfbdbaadbbbppbbfbbddnjfbaabdbdbbdbdbdbaabfbhbfbcadbfbaabbaaaa"
    "bdaabbbaabbaaaaaaaabbaabdbfbaabbddbdfbdbbhbdbbaabdbiebbcadiafbaaaaccbbbbaabaaabaaaaabaaaabbfbbbaabcbadbaaaabbaaa"
    "aababbaabbaaaaaaabaaaaaaaaaabaaaaabbacaaabaaaacbaabbaaabaacbababaaaaaaaccaaaaaaaaaaaaabbacdbaaaabcdcbaaaeaabbdbd"
    "gebbbbaaaabbaagebbbbdfcabdbbaabffbaabbaaaaaaaabbaabccccbaaaafhcgdadabfbaccaaadbbbbgcbaabblhbbfhfdaabbbbbcmhfbbbd"
    "bfacbfcccabfacdecbfdbldbkadhaacmfdhoabacbdbbbbbbbbaabaabbhacbbaaaabbbdfbbbcabnaabbabaabcbaabgbabcabacbaaeefeeaab"
    "dbbbbaaabadbcbbddbaabcbcobffjbdbfffehebfdfbbbbacaadbaabbddcaeefbacldambdbdbbdacggcbfdbdbjbdbeeabbbfebdbeebdbefbb"
    "bffbdbbbaaaebbfcebbfebdbeebdbkbdfebdbeebdbmdlbgcdbbdndlfdbdfbbacbdbaabaeaabbbbbbbbbhndbffbdaadcabdcefgdfbdbeebdb"
    "bcfbdfcbbdbeebdbeaebbhfbbbbbbdbbjjbfebdbeebdbefbbmbdbeebdbefdaaffdbfbbhaefbbbffbbbbdbbbbbbbdeabaabdbhbfbbdbbbffb"
    "dfhbbbbbbhbfhbkcbbddbhdhbbaaaabaabhbfaabdfbdbbaabaabcccabbaabbaaaaaaaabbaabccbdaaaabaabbbbbbfdcbebfbacababfbeada"
    "caahbbfjbffddbbacdaifdbfhbbbbbbbaabbdbbbbbbaabdbacbbfbbdbdhiihbbbdbdlfbaambdbeebdbefbbbkbdbeebdbeccbbbaobccbbbbj"
    "ebcbmdbagddbefdbfebdbeebdbqffbfcabbbcaaaf.bbbbbbhbdbfbaabfdbbaabdbbpfdcbchbccbaacblddabcbbdbdbjbdbkbbbkbdbeebdbe"
    "hdccfhddbdbkembdbjbdbkbbmbdbeebdb");

constinit const Codebook<256> kIq2XxsCodebook = decode_gaps<256, 3, 8>(
    "abbbbbbfbdbbbffdbfbflhbfdn.dllbr.jzbfjbfbdljbflfbdlntbjxbr.drfdbfldbfbvxx..dj..rbfjhrlfdnflrhj.vj.xfldlt.p.f.hn."
    ".pbfr.bzd..p.t.rbfvphb.xh.vb...bbfrn.n.bt...rxl.v....v.zbffdbffhdjbfrr.bhdxhxhj.dfl.jpvj..h...dbfrd.x.pdj..d.frf"
    "dfb.jfxz.t..r...bbx..v.l.pjf.f..h..h..zfrx.d.n..d.d.jd...hb.t.....d........fbft.b.bll..l..tbfdnr.j.f.hvtr.l...d."
    "..j..vflf.tv.n..f.xtj...j......x.r.....p.hv.d..v...r..........d.v");

constinit const Codebook<512> kIq2XsCodebook = decode_gaps<512, 3, 8>(
    "abbbbbbbbbbbbdbbbbbbbdbfbbbdbdbjbbbbbbbbbbfbbbdbffdbfrbbbdbfjbfdnhtbbbbbbbdbfbbbdbbdjbfrbbbdbfjbfjh.bbfndb.bxbbb"
    "bbbfdfbfflrhbbfr.bftrf.rdjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrlbnbbdrr.jbbbdbfjbdblf.bbfr..blv.vbfbpltvd.t..p.pbbbbbb"
    "bfjbfrrjbfrfp.ft.hxdbfpb..b.bj.flp..hdfbjvtn..flxl.ldbtbbbbbbbdbfbbbbbbfdfbfrbbbdbfjbfrdphbfbnb..bbbbdbdbjbfrlpb"
    "flf.rjhvf.tbfrdhh.hjtfp.f..zbbbdbffdbfr.bbfdnb.z.d.xbbfjhrjrhf.vf.n.fvhlph.h.bjb....fxbfrlhltb...xn.dpn..xrd.r.."
    ".j.z.x..l.hh.hbbbdbfhbbfrbvbbbbdrjf.lr.jbpfdbfbbnrpt.d.tt.l.bfpvjbvh...r.hfhjdbfrnpxt.b..vttdzff..l.lb.r...l.n.l"
    "..h.f.jbdbjh.t.tf.hdbdt.br.j.n.....nttjbd.vff..bb.tb.lp");

constinit const Codebook<1024> kIq2SCodebook = decode_gaps<1024, 3, 8>(
    "abbbbbbbbbbbbdbbbbbbbdbbbbbbbdbfddbbbbbbbbdbfbbbdbbbbdbdbfbbfbfbbbdbfhbbbbbdndddhhbbbbbbbdbbbbbbbbbbbbbbbfbbbbdb"
    "dbfbbbbbbbbbdbdbbbbbbbdbfbbbdbfjbbbbdndbdbfjbfrbbbdbbbbddbbbbbbbbdbfdhnbbfbbbdhdbdbfjhrjbhdbj.hlbbbbbbbdbbdbbbdb"
    "bbbbbbdbbddbdbfbbbbbbbbbbbbdbbbbbbbdbfbbbdbpbdbdfbfdfbpbfrbbbdbbbbdbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfjbfrdbdbfj"
    "bfrzbbbbbdbdhbbbdbfjbxbbbdbfjbfpvjfrn.nbbbdbbbbddbbfbbhfhdnbbfbbfhbbfbfjbfrhldbdfxbpdbbbbdbdbfbbbdbfjbfrdbdbfjbf"
    "nd.bbfrp.ldfbpbfzrbbf..fvl.blbtbbbbbbbbbbbdbbbbbbbbbbbfbfdbdbfbbbdbbbbbbfbbbbbbbdbfbbbdbfjbfbbbffdbdbfjbxbbbbbbb"
    "bbbbbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrvfbdbbbbdbfbbbdbflfrbbbdbfjbfrnnbfr..bbbbdbbbbbbbdbbbbbbbd"
    "bfbbbdbpbbbbbbbdbfbbbdbfjbfrdbdbfjbfpb.bbbbbbbbdbfbbbdbfjbfrbbbdbfjbfr.bbfnd..bbbbdbfjbfhj.bbfr..bp.ptdbbdbbbdbf"
    "dbdbflfrbbbdbfjbfrpnfrn.fhdbdbfjbfr.bbfrhpnp..npbf.ntlz...f.rhbbbdbdbdfbfbbbdhdfbpbdbbbbdbfbbbdbpbfpbddbbpbf.tbb"
    "bbbbbdhbbbdbfjbfrbbbdbfjbfrhtbfpb..bdfbpbf.lhbxv.zvblrhbdbbbbffbbbdbfjbfrdfbpbfh.lbfr.xdbbbdbfjbfrnnbfr.pdh.fp.h"
    "bfnd.zb.hd....brdddhfbbf.lf.bv.hfldb.ddbpdbfr.hnfp...x.zp.x.tt.bbjbd.jt");

constinit const Codebook<256> kIq3XxsCodebook = decode_gaps<256, 8, 4>(
    "abbebdabgiybdbebgdcbgklhbbegbgbdjfndfabk.isteklbdfsp.ywtdbunpbebgbebbkaxbggb.ubebgg.hfbnimpkd.i.ndrsl..yn.fbgbeb"
    "dci.ebbcbgg.adahbgfabmamtgd.rd.gnxtj.a..qbkw.bgbgbumefbnikb.abemupor..iosffl.a.eru.nutknbld..ytoapfq.d.e.kk.gnu."
    ".ycbn.xwwhfpw.en.fh.o.ckd.ihw...a.rn.xpbn.c.f.d.k.jf..r.g.k.w.nn.xbbarp.rj.p.aevmnu.gp.ebr..p");

constinit const Codebook<512> kIq3SCodebook = decode_gaps<512, 8, 4>(
    "aaacbaaabbbadfebcbbbebgccaaabdadccdbdgmdefadbacccdcdfcbbbmchfdcbgbcfdbmbdckdbcffcfojblbdefdboekcbnqogbblbdemdtaa"
    "bdabbbabgcbnbcifabcbdegcfgbnfbjcbadffcjcjgccacffadeqfkbebmbgdbdugcfgbo.mdcmb.abebgldqfhabbbabbbcbdabgbbcbmacbcbf"
    "cdccdcfgxccjbegbjdjcdbcdibebgfnkficgcdycgeimakmhbej.bdtdmbkezgbbbcgbbebcbjfhbbgebmpjdbjfjblygdebdaibdfnhfedgqfdm"
    "gbkejjmss.fbmbk.idffdccggpjebbgfeffdtbeedjeocflebebgd.ibrkaylbj.gyqtxekkfyfdfndcclfebbegi.ffijefmweaomelffcljl.j"
    "lsb..c.fbn..cbblbuppg.cvrfkefhleo..anoncytu.a.ob..adciblblfpgkob.bcdfcgqyxcnvdfex.pp.fw.m");

}  // namespace plimsoll
