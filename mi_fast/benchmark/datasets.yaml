# Where each dataset is published, and where its files may lie under the raw folder. `mi-fast datasets` shows this.
#
# is_address_checked: the dataset's own repository gives this address. Nothing has been fetched from any of them.
# photos: folders, of which each must be there. A reader names the annotation files.
# also_at: other places of a folder. The first place is where MultiInstruct's own readers look; the others are where
#   the official archive, MultiInstruct's download script or the dataset's own instructions leave it.
COCO:
  address: https://cocodataset.org/#download
  is_address_checked: true
  download: train2014.zip, val2014.zip and annotations_trainval2014.zip
  photos: &coco_photos [MSCOCO2014/train2014, MSCOCO2014/val2014]
  also_at:
    MSCOCO2014/train2014: [MSCOCO2014/images/train2014]
    MSCOCO2014/val2014: [MSCOCO2014/images/val2014]
    MSCOCO2014/annotations: [MSCOCO2014/annotations_trainval2014/annotations]
  official_tests: val2014, which holds the Karpathy test split

COCO-Text:
  address: http://vision.cornell.edu/se3/coco-text/
  is_address_checked: true
  download: COCO_Text.zip, which is version 1. Version 2 is not read
  photos: *coco_photos
  official_tests: val

RefCOCO:
  address: https://github.com/lichengunc/refer
  is_address_checked: true
  download: >-
    refcoco.zip, refcoco+.zip and refcocog.zip. Their links are reported dead; the repository's issues 14, 23 and 26
    give archived copies
  photos: [MSCOCO2014/train2014]
  also_at:
    refcoco/refcoco: [refcoco]
    refcoco+/refcoco+: [refcoco+]
    refcocog/refcocog: [refcocog]
  official_tests: val, and the photos of Google's train splits that UNC's and UMD's val and test splits use

VQAv2:
  address: https://visualqa.org
  is_address_checked: true
  download: v2_Questions_{Train,Val}_mscoco.zip and v2_Annotations_{Train,Val}_mscoco.zip
  photos: *coco_photos
  also_at:
    VQA_V2: [VQA_V2/Questions, VQA_V2/Annotations]
  official_tests: val

OK-VQA:
  address: https://okvqa.allenai.org
  download: the questions and annotations of train2014 and val2014
  photos: *coco_photos
  also_at:
    OK-VQA/train: [OK-VQA]
    OK-VQA/val: [OK-VQA]
  official_tests: test, whose files are named val2014

TDIUC:
  address: https://kushalkafle.com/data/TDIUC.zip
  download: TDIUC.zip. Questions on photos that are not COCO's are left out, as in the paper
  photos: *coco_photos
  also_at:
    TDIUC: [TDIUC/TDIUC]
  official_tests: val, on which its results are reported

GQA:
  address: https://visualreasoning.net
  is_address_checked: true
  download: questions1.2.zip and images.zip
  photos: [GQA/images]
  also_at:
    GQA: [GQA/questions1.2, GQA/questions]
  official_tests: val

Visual7W:
  address: https://github.com/yukezhu/visual7w-toolkit
  is_address_checked: true
  download: dataset_v7w_telling.zip, dataset_v7w_pointing.zip and visual7w_images.zip
  photos: [visual7w/images]
  also_at:
    visual7w/images: [visual7w/visual7w_images/images]
  official_tests: telling's val

Visual Genome:
  address: https://homes.cs.washington.edu/~ranjay/visualgenome
  download: >-
    images.zip, images2.zip, and the zips of image_data, region_descriptions, relationships and question_answers.
    MultiInstruct's notes omit relationships.json
  other_files: [visual_genome/image_data.json]
  photos: &genome_photos [visual_genome/VG_100K, visual_genome/VG_100K_2]
  also_at:
    visual_genome/VG_100K: [visual_genome/images/VG_100K]
    visual_genome/VG_100K_2: [visual_genome/images2/VG_100K_2, visual_genome/images/VG_100K_2]

VAW:
  address: https://github.com/adobe-research/vaw_dataset
  is_address_checked: true
  download: a clone
  photos: *genome_photos
  also_at:
    VAW/vaw_dataset: [VAW, vaw_dataset]
  official_tests: val

VizWiz:
  address: https://vizwiz.org/tasks-and-datasets/image-quality-issues/
  is_address_checked: true
  download: annotations.zip of the image quality task, train.zip and val.zip
  photos: [vizwiz_image_quality/train, vizwiz_image_quality/val]
  also_at:
    vizwiz_image_quality: [vizwiz_image_quality/annotations, vizwiz_image_quality/annotations/quality_annotations]
  official_tests: val

MOCHEG:
  address: https://github.com/VT-NLP/Mocheg
  is_address_checked: true
  registration: a request form, linked there
  download: MOCHEG version 1. The tarball that MultiInstruct's script fetches has been withdrawn
  photos: [mocheg/mocheg/train/images, mocheg/mocheg/val/images]
  also_at:
    mocheg/mocheg: [mocheg]
    mocheg/mocheg/train/images: [mocheg/mocheg/images]
    mocheg/mocheg/val/images: [mocheg/mocheg/images]

wikiHow:
  address: https://drive.google.com/file/d/1vnDduJmuFpeT8yTgtBR9Bj8bXlI4zIJR/view
  is_address_checked: true
  download: wikihow.tar.gz, MultiInstruct's own archive, with a folder for each article and its pictures
  also_at:
    wikihow: [wikihow/wikihow]

VCR:
  address: https://visualcommonsense.com/download/
  is_address_checked: true
  registration: its licence must be accepted there
  download: vcr1annots.zip and vcr1images.zip
  photos: [VCR/vcr1images]
  also_at:
    VCR: [VCR/vcr1annots, VCR/vcr1images]

SNLI-VE:
  address: https://github.com/necla-ml/SNLI-VE
  is_address_checked: true
  registration: Flickr30K's photos are given out through a form
  download: snli_ve_test.jsonl and Flickr30K's photos
  photos: [SNLI-VE/SNLI-VE/data/Flickr30K/images]
  also_at:
    SNLI-VE/SNLI-VE/data: [SNLI-VE/data, SNLI-VE]
    SNLI-VE/SNLI-VE/data/Flickr30K/images:
      - SNLI-VE/SNLI-VE/data/Flickr30K/flickr30k_images
      - SNLI-VE/SNLI-VE/data/flickr30k_images
      - SNLI-VE/SNLI-VE/data/flickr30k-images

VSR:
  address: https://github.com/cambridgeltl/visual-spatial-reasoning
  is_address_checked: true
  download: a clone, and vsr_images.zip or COCO 2017's photos, as its data/README.md says
  photos: [visual_spatial_reasoning/visual-spatial-reasoning/data/trainval2017]
  also_at:
    visual_spatial_reasoning/visual-spatial-reasoning: [visual_spatial_reasoning, visual-spatial-reasoning]
    visual_spatial_reasoning/visual-spatial-reasoning/data/trainval2017:
      - visual_spatial_reasoning/visual-spatial-reasoning/data/images

NLVR:
  address: https://github.com/lil-lab/nlvr
  is_address_checked: true
  download: a clone. Its folder nlvr is version 1, which is the one that is read
  photos: [nlvr/nlvr/nlvr/test/images]
  also_at:
    nlvr/nlvr/nlvr: [nlvr/nlvr, nlvr]

TextVQA:
  address: https://textvqa.org
  download: TextVQA_0.5.1_val.json and train_val_images.zip
  photos: [TextVQA/train_val/train_images]
  also_at:
    TextVQA/train_val: [TextVQA, TextVQA/train_val_images, TextVQA/train_val/train_val_images]

Hateful Memes:
  address: https://github.com/facebookresearch/mmf/tree/main/projects/hateful_memes
  is_address_checked: true
  registration: an account with the challenge, and its licence
  download: the archive of phase 2, which has test_unseen.jsonl
  photos: [hateful_memes/img]
  also_at:
    hateful_memes: [hateful_memes/data, hateful_memes/hateful_memes]

VisDial:
  address: https://visualdialog.org/data
  is_address_checked: true
  download: visdial_1.0_val.zip and VisualDialog_val2018.zip
  photos: [visdial/VisualDialog_val2018]

MEDIC:
  address: https://crisisnlp.qcri.org/data/medic/MEDIC.tar.gz
  is_address_checked: true
  download: MEDIC.tar.gz
  photos: [MEDIC/data]
  also_at:
    MEDIC: [MEDIC/MEDIC]
